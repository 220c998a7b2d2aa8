// What the losses leave unread or unwritten, and rescaling a gradient.
#include <softly/loss.hpp>

#include "harness/operand.hpp"
#include "harness/pages.hpp"
#include "losses/fixture.hpp"

namespace softly::test {
namespace {

TEST_P(Losses, ReadNeitherAnIgnoredRowNorThePadding) {
  const Pages pages(backend(), 16384);  // of zeros, and the next one faults
  const Dtype working = dtype() == Dtype::f64 ? dtype() : Dtype::f32;
  const Operand target(backend(), Dtype::i64, {2}, Row{3, kIgnored});
  for (const int64_t classes : {5, 8, 2048}) {
    const std::byte* const last_row = pages.bytes().last(classes * format_of(dtype()).bytes).data();
    for (const double softcap : {0, 9}) {
      for (const int64_t width : {classes, classes + 12}) {
        Operand loss(backend(), working, {});
        const Operand gradient(backend(), dtype(), {2, width});
        cross_entropy({.logits = {last_row, dtype(), {2, width}},
                       .target = target.view(),
                       .loss = loss.view(),
                       .logits_gradient = gradient.view()},
                      {.softcap = softcap, .vocab_size = classes}, target_of(backend()));
        EXPECT_NEAR(loss.collect()[0], std::log(classes), 1e-6);
      }
    }
  }
}

TEST_P(Losses, RescalingMultipliesEachRowAndKeepsZeros) {
  const Row assumed{2, 2, 0.5, 0, 1, 0};
  const Row actual{2, 8, -1, 1, kInf, 0};
  const Row ratios{1, 4, -2, kNan, kInf, 1};
  for (const int64_t length : {3, 2100, 20001}) {
    for (const int32_t axis : {0, 1}) {
      const auto row_of = [&](int64_t i) { return axis == 0 ? i % 6 : i / length; };
      Row values = random_factors(6 * length, 0);
      for (size_t i = 0; i < values.size(); i += 5) values[i] = 0;
      Operand gradient(backend(), dtype(), axis == 0 ? Shape{length, 6} : Shape{6, length}, values);
      rescale_loss_gradient(gradient.view(), axis, Operand(backend(), Dtype::f64, {6}, assumed).view(),
                            Operand(backend(), Dtype::f32, {6}, actual).view(), target_of(backend()));
      const Row got = gradient.collect();
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i] != 0 || assumed[row_of(i)] == 0) values[i] *= ratios[row_of(i)];
      }
      EXPECT_TRUE(same_values(got, values)) << "length " << length << ", axis " << axis;
    }
  }
}

TEST_P(Losses, SumsAreMultipliedByRowAndRoundedOnce) {
  const Dtype working = dtype() == Dtype::f64 ? dtype() : Dtype::f32;
  const Row factors{1, 0.7F, -3, kInf};
  for (const int64_t length : {1, 3, 64, 2101, 20008}) {
    Row values = random_row(4 * length, 0);
    for (size_t i = 0; i < values.size(); ++i) values[i] = i % 5 == 0 ? 0 : float(values[i]);
    const Operand sums(backend(), working, {4, length}, values);
    Operand gradient(backend(), dtype(), {4, length});
    round_gradient(sums.view(), Operand(backend(), Dtype::f32, {4}, factors).view(), gradient.view(),
                   target_of(backend()));
    for (size_t i = 0; i < values.size(); ++i) {
      const double product = decode(working, encode(working, values[i] * factors[i / length]));
      if (values[i] != 0) values[i] = decode(dtype(), encode(dtype(), product));
    }
    EXPECT_TRUE(same_values(gradient.collect(), values)) << "length " << length;
    const Operand narrow(backend(), Dtype::f16, {4, length});
    EXPECT_THROW(round_gradient(narrow.view(), 1, gradient.view(), target_of(backend())), Error);
  }
}

TEST(LossMemory, RescalingTouchesNothingIfTheGradientsAgreeInTheWorkingType) {
  const Allocation pages(Backend::cpu, 4096);
  const View unreachable(pages.bytes().data() + pages.bytes().size(), Dtype::f32, {4, 100});
  const float third = 1.0F / 3;
  EXPECT_NO_THROW(rescale_loss_gradient(unreachable, -1, 1.0 / 3, view(&third, {})));
}

TEST(LossMemory, AStreamedGradientHasTheBitsOfOneInPlace) {
  for (const int32_t axis : {0, 1}) {
    constexpr int64_t kSide = 2051;  // over 16 MiB
    const Row row = random_row(kSide + 1, 0);
    std::vector<float> logits(kSide * kSide);
    for (size_t i = 0; i < logits.size(); ++i) logits[i] = float(row[i % row.size()]);
    std::vector<float> gradient(logits.size());
    std::vector<int32_t> target(kSide);
    for (int32_t i = 0; i < kSide; ++i) target[i] = i % 5 == 0 ? kIgnored : i * 7 % kSide;
    for (float* to : {gradient.data(), logits.data()}) {
      cross_entropy({.logits = view(logits.data(), {kSide, kSide}),
                     .target = view(target.data(), {kSide}),
                     .logits_gradient = view(to, {kSide, kSide})},
                    {.axis = axis});
    }
    EXPECT_TRUE(gradient == logits);
  }
}

TEST_P(Losses, AnEmptyBatchHasASumOfZeroAndAMeanOfNan) {
  Operand loss(backend(), dtype() == Dtype::f64 ? dtype() : Dtype::f32, {});
  const LossArrays arrays{{nullptr, dtype(), {0, 5000}}, {nullptr, Dtype::i64, {0}}, loss.view()};
  cross_entropy(arrays, {.reduction = Reduction::sum}, target_of(backend()));
  EXPECT_EQ(loss.collect()[0], 0);
  cross_entropy(arrays, {}, target_of(backend()));
  EXPECT_TRUE(std::isnan(loss.collect()[0]));
}

TEST_P(Losses, ARowOfNoClassesHasALogsumexpOfMinusInfinity) {
  const Dtype working = dtype() == Dtype::f64 ? dtype() : Dtype::f32;
  const Operand token(backend(), Dtype::i64, {}, Row{kIgnored});
  Operand logprob(backend(), working, {});
  Operand logsumexp(backend(), working, {});
  token_stats({.logits = {nullptr, dtype(), {0}},
               .tokens = token.view(),
               .logprob = logprob.view(),
               .logsumexp = logsumexp.view()},
              {}, target_of(backend()));
  EXPECT_EQ(logprob.collect()[0], 0);
  EXPECT_EQ(logsumexp.collect()[0], -kInf);
}

}  // namespace
}  // namespace softly::test
