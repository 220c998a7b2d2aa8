// How each instruction set converts bf16, which it does with integers.
#include "harness/conformance.hpp"

namespace softly::test {
namespace {

class CpuBf16 : public OnBackend {};

ConstView input(const std::vector<uint16_t>& bits, const Shape& shape) {
  return {bits.data(), Dtype::bf16, shape};
}
View output(std::vector<uint16_t>& bits, const Shape& shape) { return {bits.data(), Dtype::bf16, shape}; }

// The logsumexp of a row of one 0 is its bias, so any f32 can be put to the rounding.
std::vector<uint16_t> rounded(const std::vector<float>& values) {
  const Shape shape{std::ssize(values), 1};
  std::vector<uint16_t> bits(values.size());
  logsumexp(input(std::vector<uint16_t>(values.size()), shape), output(bits, shape),
            {.bias = ConstView(values.data(), Dtype::f32, shape)});
  return bits;
}

TEST_P(CpuBf16, EveryNormalNumberRoundsToNearestEven) {
  std::vector<float> values;
  for (uint32_t high = 0; high <= 0xffff; ++high) {
    for (const uint32_t low : {0, 0x7fff, 0x8000, 0x8001}) {
      const auto value = std::bit_cast<float>(high << 16 | low);
      if (std::isnormal(value)) values.push_back(value);
    }
  }
  const std::vector<uint16_t> bits = rounded(values);
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(bits[i], encode(Dtype::bf16, values[i])) << values[i];
}

// Rounding a full payload would carry it to 0, and cutting off a low one would leave an infinity.
TEST_P(CpuBf16, ANanStaysOneWhateverItsPayload) {
  for (const uint32_t nan : {0x7fffffffU, 0xffffffffU, 0x7f800001U, 0xff800001U}) {
    const auto value = std::bit_cast<float>(nan);
    std::vector<uint16_t> results = rounded({value});
    for (const int64_t length : {3, 2051}) {
      const std::vector<float> bias(length, value);
      const Options options{.bias = ConstView(bias.data(), Dtype::f32, {length})};
      const std::vector<uint16_t> zeros(length);
      std::vector<uint16_t> y(length);
      softmax(input(zeros, {length}), output(y, {length}), options);
      results.insert(results.end(), y.begin(), y.end());
      log_softmax(input(zeros, {length}), output(y, {length}), options);
      results.insert(results.end(), y.begin(), y.end());
    }
    for (const uint16_t bits : results) ASSERT_TRUE(std::isnan(decode(Dtype::bf16, bits))) << std::hex << nan;
  }
}

SOFTLY_INSTANTIATE(any, CpuBf16, cpu_settings(Dtype::bf16));

}  // namespace
}  // namespace softly::test
