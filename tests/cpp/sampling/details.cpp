// What the details promise beyond their agreement with the reference.
#include <cstring>

#include "harness/memory.hpp"
#include "sampling/fixture.hpp"

namespace softly::test {
namespace {

using enum Dtype;

/// The f32 log_softmax of dense logits.
std::vector<float> log_softmax_of(Backend backend, const Values& logits) {
  const int size = format_of(logits.dtype).bytes;
  std::vector<std::byte> image(logits.elements.size() * size);
  for (size_t i = 0; i < logits.elements.size(); ++i)
    std::memcpy(&image[i * size], &logits.elements[i], size);
  std::vector<float> result(logits.elements.size());
  const Allocation x(backend, image.size());
  const Allocation out(backend, result.size() * sizeof(float));
  copy(backend, x.bytes().data(), image.data(), image.size());
  log_softmax(ConstView(x.bytes().data(), logits.dtype, logits.shape),
              View(out.bytes().data(), f32, logits.shape), {}, target_of(backend));
  copy(backend, result.data(), out.bytes().data(), result.size() * sizeof(float));
  return result;
}

TEST_P(Sampler, RawLogProbabilitiesHaveTheBitsOfLogSoftmax) {
  const auto compare = [](const SampleCall& call) {
    const std::vector<float> expected = log_softmax_of(backend(), call.logits);
    const Samples got = details(call);
    const auto expect_bits = [&](double value, int64_t row, int64_t token) {
      EXPECT_EQ(encode(f32, value), encode(f32, expected.at(row * call.length() + token)))
          << "token " << token << " in row " << row << " of length " << call.length();
    };
    for (int64_t row = 0; row < call.rows(); ++row) expect_bits(got.logprob[row], row, got.tokens[row]);
    for (int64_t i = 0; i < call.rows() * call.tops(); ++i)
      expect_bits(got.top_logprobs[i], i / call.tops(), got.top_tokens[i]);
  };
  for (const Dtype dtype : {f16, bf16, f32}) {
    for (const int64_t n : {1, 3, 17, 47, 64, 81, 200, 321, 513, 1025, 2048, 5000, 50257}) {
      SampleCall call{.logits = spread_logits(
                          {4, n}, {Spread::normal, Spread::peaked, Spread::tied, Spread::wide}, dtype),
                      .temperature = reals({0.7, 0, 1, 3}),
                      .top_p = number(0.9),
                      .logprobs = Logprobs::raw,
                      .top_n = 32};
      if (n % 3 == 0) call.bias = spread_logits({n}, {Spread::normal});
      compare(call);
    }
  }
  compare({.logits = spread_logits({1, 100000}, {Spread::normal}), .logprobs = Logprobs::raw, .threads = 3});
  compare({.logits = reals({0, -20, 0, -95, 1e-40, 0, 1e8, 1e8}, f32, {{4, 2}}), .logprobs = Logprobs::raw});
}

TEST_P(Sampler, AKeptTokenOfWeightZeroHasAFiniteLogProbability) {
  SampleCall call{
      .logits = reals({-100, 0, -15, -200}), .temperature = number(0.5), .top_k = whole_number(3)};
  const Samples filtered = details(call);
  EXPECT_EQ(filtered.probs, (Row{0, 1, 0, 0}));
  EXPECT_NEAR(filtered.top_logprobs[0], -std::exp(-30), 1e-5 * std::exp(-30));
  EXPECT_EQ(Row(filtered.top_logprobs.begin() + 1, filtered.top_logprobs.end()), (Row{-30, -200, -kInf}));
  call.logprobs = Logprobs::tempered;
  EXPECT_EQ(details(call).top_logprobs[3], -400);
}

TEST_P(Sampler, AGreedyRowsDistributionIsOneHot) {
  for (const Logprobs logprobs : {Logprobs::tempered, Logprobs::filtered}) {
    const Samples got = details({.logits = reals({1, 5, 5, 0, kInf, kInf}, f32, {{2, 3}}),
                                 .temperature = reals({0, 1}),
                                 .logprobs = logprobs});
    EXPECT_EQ(got.probs, (Row{0, 1, 0, 0, 1, 0}));
    EXPECT_EQ(got.top_tokens, (std::vector<int64_t>{1, 2, 0, 1, 2, 0}));
    EXPECT_EQ(got.top_logprobs, (Row{0, -kInf, -kInf, 0, -kInf, -kInf}));
  }
}

TEST_P(Sampler, RawDetailsIgnoreTheAdjustmentsAndTheOthersDoNot) {
  SampleCall call{
      .logits = reals({3, 2, 1, 0}), .temperature = number(0), .allowed = integers({0b1100}, i32)};
  EXPECT_EQ(details(call).rank, std::vector<int64_t>{1});
  EXPECT_EQ(details(call).top_tokens, (std::vector<int64_t>{2, 3, 0, 1}));
  call.logprobs = Logprobs::raw;
  EXPECT_EQ(details(call).rank, std::vector<int64_t>{3});
  EXPECT_EQ(details(call).top_tokens, (std::vector<int64_t>{0, 1, 2, 3}));
}

TEST_P(Sampler, EachDetailMayBeAskedForAlone) {
  const SampleCall call{.logits = spread_logits({4}, {Spread::normal}),
                        .bias = reals({0, 9, 0, 0}),
                        .uniform = number(0.5),
                        .logprobs = Logprobs::raw};
  const Samples all = details(call);
  const Allocation memory(backend(), 256);
  const auto place = [&](int index, Dtype dtype, const Extents& shape) {
    return View(memory.bytes().data() + 64 * index, dtype, shape);
  };
  const auto alone = [&]<class T>(T /*type*/, std::optional<View> Details::* detail, const Shape& shape) {
    std::array<float, 32> image{};
    for (int i = 0; i < 4; ++i)
      std::tie(image[i], image[16 + i]) = std::pair(call.logits.real(i), call.bias->real(i));
    copy(backend(), memory.bytes().data(), image.data(), sizeof image);
    Details wanted;
    wanted.*detail = place(3, DtypeOf<T>::value, shape);
    sample_details(place(0, f32, {4}), place(2, i64, {}), wanted,
                   {.bias = place(1, f32, {4}), .uniform = 0.5}, target_of(backend()));
    std::vector<T> result(count_of(shape));
    copy(backend(), result.data(), memory.bytes().data() + 64 * 3, result.size() * sizeof(T));
    return result;
  };
  EXPECT_TRUE(std::ranges::equal(alone(float{}, &Details::logprob, {}), all.logprob));
  EXPECT_TRUE(std::ranges::equal(alone(int32_t{}, &Details::rank, {}), all.rank));
  EXPECT_TRUE(std::ranges::equal(alone(int64_t{}, &Details::top_tokens, {4}), all.top_tokens));
  EXPECT_TRUE(std::ranges::equal(alone(float{}, &Details::top_logprobs, {4}), all.top_logprobs));
  EXPECT_TRUE(std::ranges::equal(alone(float{}, &Details::probs, {4}), all.probs));
}

}  // namespace
}  // namespace softly::test
