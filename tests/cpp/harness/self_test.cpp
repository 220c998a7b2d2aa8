// The harness can fail: it notices each kind of fault that is planted in the library's results.
#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>
#include <random>

#include "harness/checker.hpp"
#include "harness/reference.hpp"

namespace softly::test {
namespace {

TEST(Numbers, SixteenBitValuesRoundToNearestEven) {
  for (const Dtype dtype : {Dtype::f16, Dtype::bf16}) {
    const Format format = format_of(dtype);
    for (Bits bits = 0; bits < format.infinity(); ++bits) {
      const double value = decode(dtype, bits);
      const double midpoint = value + spacing(dtype, value) / 2;
      ASSERT_EQ(encode(dtype, -value), bits | format.sign());
      ASSERT_EQ(encode(dtype, std::nextafter(midpoint, 0)), bits);
      ASSERT_EQ(encode(dtype, midpoint), bits + bits % 2);
      ASSERT_EQ(encode(dtype, std::nextafter(midpoint, kInf)), bits + 1);
    }
  }
  EXPECT_EQ(decode(Dtype::f16, 0xc500), -5);
  EXPECT_EQ(decode(Dtype::f16, 1), 0x1p-24);
  EXPECT_EQ(largest(Dtype::f16), 65504);
  EXPECT_EQ(decode(Dtype::bf16, 0x3fc0), 1.5);
  EXPECT_EQ(decode(Dtype::bf16, 0xff80), -kInf);
}

TEST(Numbers, SinglesConvertAsTheProcessorConvertsThem) {
  std::mt19937_64 engine(1);
  for (int trial = 0; trial < 100000; ++trial) {
    const double value = std::ldexp(double(int64_t(engine())), int(engine() % 300) - 220);
    const Bits bits = std::bit_cast<uint32_t>(float(value));
    ASSERT_EQ(encode(Dtype::f32, value), bits) << value;
    ASSERT_EQ(decode(Dtype::f32, bits), float(value)) << value;
  }
}

bool accepted(Operation operation, Dtype dtype, const Row& row, int64_t position, double got) {
  return Reference(row, dtype, {}).expected(operation, position).accepts(dtype, got);
}

TEST(Bound, IsTheContractsAndNoWider) {
  using enum Operation;
  for (const auto& [dtype, epsilon] :
       {std::pair<Dtype, double>{Dtype::f32, FLT_EPSILON}, {Dtype::f64, DBL_EPSILON}}) {
    const auto expect_steps = [&, dtype = dtype](Operation operation, const Row& row, int64_t position,
                                                 double exact, double allowed) {
      for (const double side : {-1, 1}) {
        EXPECT_TRUE(accepted(operation, dtype, row, position, exact + side * 0.9 * allowed)) << exact;
        EXPECT_FALSE(accepted(operation, dtype, row, position, exact + side * 1.2 * allowed)) << exact;
      }
    };
    // S is 18 for a row of two.
    const double tiny = std::exp(-40.0);
    expect_steps(softmax, {3, 3}, 0, 0.5, 18 * epsilon * 0.5);
    expect_steps(softmax, {0, -40}, 1, tiny, 98 * epsilon * tiny);
    expect_steps(log_softmax, {0, -40}, 1, -40, 98 * epsilon);
    expect_steps(log_softmax, {0, -40}, 0, -tiny, 98 * epsilon * tiny);
    expect_steps(logsumexp, {0, -40}, 0, tiny, 98 * epsilon * tiny);
    expect_steps(logsumexp, {1, -39}, 0, 1, 20 * epsilon);
  }
}

TEST(Bound, AllowsASixteenBitResultOneRoundingAndNoFlushing) {
  const Bits third = encode(Dtype::bf16, 1.0 / 3);
  EXPECT_TRUE(accepted(Operation::softmax, Dtype::bf16, {0, 0, 0}, 0, decode(Dtype::bf16, third)));
  EXPECT_FALSE(accepted(Operation::softmax, Dtype::bf16, {0, 0, 0}, 0, decode(Dtype::bf16, third - 1)));
  EXPECT_FALSE(accepted(Operation::softmax, Dtype::f16, {12, 0}, 1, 0));
}

TEST(Bound, WantsSpecialValuesExactly) {
  using enum Operation;
  EXPECT_FALSE(accepted(softmax, Dtype::f32, {0, -kInf}, 1, 1e-45));
  EXPECT_FALSE(accepted(softmax, Dtype::f32, {0, 1}, 1, kNan));
  EXPECT_FALSE(accepted(softmax, Dtype::f32, {0, kNan}, 0, 1));
  EXPECT_FALSE(accepted(logsumexp, Dtype::f32, {0, kInf}, 0, kNan));
  EXPECT_FALSE(accepted(logsumexp, Dtype::f32, {0, kNan}, 0, kInf));
  EXPECT_FALSE(accepted(log_softmax, Dtype::f32, {0, -kInf}, 1, -FLT_MAX));
  EXPECT_FALSE(accepted(log_softmax, Dtype::f32, {0, -1e38}, 1, -kInf));
  EXPECT_TRUE(accepted(log_softmax, Dtype::f32, {3e38, -3e38}, 1, -kInf));
  EXPECT_FALSE(accepted(log_softmax, Dtype::f32, {3e38, -3e38}, 1, kInf));
  EXPECT_FALSE(accepted(log_softmax, Dtype::f32, {3e38, -3e38}, 1, -FLT_MAX));
}

/// What the checker reports when `tamper(x, out)` follows each softmax. The batch is three copies of one
/// row of four, with a gap of one after each.
std::string report_after(const std::function<void(float*, float*)>& tamper, int calls = 1) {
  Checker checker(Backend::cpu,
                  [&](Operation operation, const ConstView& x, const View& out, const auto&... rest) {
                    invoke(operation, x, out, rest...);
                    if (operation != Operation::softmax) return;
                    tamper(static_cast<float*>(x.c_array().data), static_cast<float*>(out.c_array().data));
                  });
  const Call call{Dtype::f32, {3, 4}, {}, {.padding = 1}, {.padding = 1}};
  std::string report;
  for (const std::string& fault : checker.faults(std::vector(calls, call), {{1, 2, 3, 4}})) report += fault;
  return report;
}

void scale_position(float* out, int position, float factor) {
  for (const int start : {0, 5, 10}) out[start + position] *= factor;
}

TEST(Checker, PassesARightResult) {
  EXPECT_EQ(report_after([](float*, float*) {}, 2), "");
}

TEST(Checker, RejectsASlightlyWrongResultAndSaysWhere) {
  const std::string report =
      report_after([](float*, float* out) { scale_position(out, 2, 1 + 48 * FLT_EPSILON); });
  for (const char* part : {"row 0, position 2", "got 0.23688", "expected 0.23688", "softmax over axes [-1]",
                           "f32 [3, 4], strides [5, 1], offset 0", "plan: "}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, part, report);
  }
}

TEST(Checker, NoticesOneChangedBitBetweenSlotsOrCalls) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "row 2, position 1",
                      report_after([](float*, float* out) { out[11] = std::nextafter(out[11], 1.0F); }));
  int count = 0;
  const auto drift = [&](float*, float* out) { scale_position(out, 3, count++ ? 1 + FLT_EPSILON : 1); };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "expected the bits", report_after(drift, 2));
}

TEST(Checker, NoticesATouchedGuardByte) {
  for (const int byte : {-256, -1, 16, 19, 56, 311}) {
    const auto touch = [&](float*, float* out) { reinterpret_cast<char*>(out)[byte] = 0; };
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "was written, at byte " + std::to_string(byte),
                        report_after(touch));
  }
}

TEST(Checker, NoticesAChangedInput) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "the input's memory changed",
                      report_after([](float* x, float*) { x[6] = 0; }));
}

TEST(Checker, NoticesThatAGapInTheInputWasUsed) {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "got nan",
                      report_after([](float* x, float* out) { scale_position(out, 0, 1 + 0 * x[4]); }));
}

TEST(Checker, NoticesAnOutputThatWasNeverWritten) {
  Checker checker(Backend::cpu, [](const auto&...) {});
  const std::vector<std::string> faults = checker.faults(std::vector{Call{Dtype::bf16, {2}}}, {{kNan, 0}});
  ASSERT_EQ(faults.size(), 6U);
  for (const std::string& fault : faults) EXPECT_PRED_FORMAT2(testing::IsSubstring, "never written", fault);
}

TEST(CheckerDeathTest, AReadPastEitherEndOfAFlushInputFaults) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const Placement placement : {Placement::flush_start, Placement::flush_end}) {
    StagedArray array(Backend::cpu);
    array.lay_out(Dtype::f32, {5}, {.placement = placement}, kNanByte);
    const auto* const elements = static_cast<const volatile float*>(array.data());
    EXPECT_DEATH(std::ignore = float{elements[placement == Placement::flush_start ? -1 : 5]}, "");
  }
}

}  // namespace
}  // namespace softly::test
