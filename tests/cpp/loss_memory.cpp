// What the losses leave unread or unwritten, and rescaling a gradient.
#include <softly/loss.hpp>

#include <array>
#include <cstring>

#include "harness/loss_fixture.hpp"
#include "harness/memory.hpp"

namespace softly::test {
namespace {

TEST_P(Losses, ReadNeitherAnIgnoredRowNorThePadding) {
  const Allocation pages(Backend::cpu, 4096);  // of zeros, and the next one faults
  const int size = format_of(dtype()).bytes;
  const std::byte* const last_row = pages.bytes().last(8 * size).data();
  const Dtype working = dtype() == Dtype::f64 ? dtype() : Dtype::f32;
  const std::array<int64_t, 2> target{3, kIgnored};
  std::array<double, 40> gradient{};
  for (const double softcap : {0, 9}) {
    for (const int64_t width : {8, 20}) {
      Bits loss = 0;
      cross_entropy({.logits = {last_row, dtype(), {2, width}},
                     .target = view(target.data(), {2}),
                     .loss = View(&loss, working, {}),
                     .logits_gradient = View(gradient.data(), dtype(), {2, width})},
                    {.softcap = softcap, .vocab_size = 8});
      EXPECT_NEAR(decode(working, loss), std::log(8), 1e-6);
    }
  }
}

TEST_P(Losses, RescalingMultipliesEachRowAndKeepsZeros) {
  const int size = format_of(dtype()).bytes;
  const Row assumed{2, 2, 0.5, 0, 1, 0};
  const Row actual{2, 8, -1, 1, kInf, 0};
  const Row ratios{1, 4, -2, kNan, kInf, 1};
  for (const int64_t length : {3, 2100}) {
    for (const int32_t axis : {0, 1}) {
      const auto row_of = [&](int64_t i) { return axis == 0 ? i % 6 : i / length; };
      Row values = random_factors(6 * length, 0);
      for (size_t i = 0; i < values.size(); i += 5) values[i] = 0;
      std::vector<std::byte> bytes(values.size() * size);
      for (size_t i = 0; i < values.size(); ++i) {
        const Bits bits = encode(dtype(), values[i]);
        std::memcpy(&bytes[i * size], &bits, size);
      }
      rescale_gradient({bytes.data(), dtype(), axis == 0 ? Extents{length, 6} : Extents{6, length}}, axis,
                       view(assumed.data(), {6}), view(actual.data(), {6}));
      Row got;
      for (size_t i = 0; i < values.size(); ++i) {
        Bits bits = 0;
        std::memcpy(&bits, &bytes[i * size], size);
        got.push_back(decode(dtype(), bits));
        if (values[i] != 0 || assumed[row_of(i)] == 0) values[i] *= ratios[row_of(i)];
      }
      EXPECT_TRUE(same_values(got, values)) << "length " << length << ", axis " << axis;
    }
  }
}

TEST(LossMemory, RescalingTouchesNothingIfTheGradientsAgreeInTheWorkingType) {
  const Allocation pages(Backend::cpu, 4096);
  const View unreachable(pages.bytes().data() + pages.bytes().size(), Dtype::f32, {4, 100});
  const float third = 1.0F / 3;
  EXPECT_NO_THROW(rescale_gradient(unreachable, -1, 1.0 / 3, view(&third, {})));
}

TEST(LossMemory, AStreamedGradientHasTheBitsOfOneInPlace) {
  for (const int32_t axis : {0, 1}) {
    constexpr int64_t kSide = 2051;  // over 16 MiB
    const Row row = random_row(kSide + 1, 0);
    std::vector<float> logits(kSide * kSide);
    for (size_t i = 0; i < logits.size(); ++i) logits[i] = float(row[i % row.size()]);
    std::vector<float> gradient(logits.size());
    const std::vector<int32_t> target(kSide, 7);
    for (float* to : {gradient.data(), logits.data()}) {
      cross_entropy({.logits = view(logits.data(), {kSide, kSide}),
                     .target = view(target.data(), {kSide}),
                     .logits_gradient = view(to, {kSide, kSide})},
                    {.axis = axis});
    }
    EXPECT_TRUE(gradient == logits);
  }
}

TEST(LossMemory, AnEmptyBatchHasASumOfZeroAndAMeanOfNan) {
  float loss = 1;
  const LossArrays arrays{{nullptr, Dtype::bf16, {0, 5}}, {nullptr, Dtype::i64, {0}}, view(&loss, {})};
  cross_entropy(arrays, {.reduction = Reduction::sum});
  EXPECT_EQ(loss, 0);
  cross_entropy(arrays);
  EXPECT_TRUE(std::isnan(loss));
}

TEST(LossMemory, ARowOfNoClassesHasALogsumexpOfMinusInfinity) {
  std::array<float, 2> results{1, 1};
  token_stats({.logits = {nullptr, Dtype::f32, {0}},
               .tokens = view(&kIgnored, {}),
               .logprob = view(results.data(), {}),
               .logsumexp = view(&results[1], {})});
  EXPECT_EQ(results[0], 0);
  EXPECT_EQ(results[1], -kInf);
}

}  // namespace
}  // namespace softly::test
