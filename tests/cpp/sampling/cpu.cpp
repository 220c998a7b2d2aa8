// What is the CPU sampler's own: its plans, its recovery from bad guesses, and its manners towards the
// process.

#include <cfenv>
#include <cfloat>

#include <filesystem>
#include <fstream>
#include <random>
#include "cpu/runtime/float_mode.hpp"
#include "cpu/sampling/plan.hpp"
#include "cpu/sampling/tuning.hpp"

#include "harness/float_register.hpp"
#include "harness/system.hpp"
#include "sampling/fixture.hpp"

namespace softly::test {
namespace {

using namespace cpu::tuning::sampling;

cpu::SamplePlan plan_for(int64_t rows, int64_t length, int threads, bool has_history = false) {
  core::SampleProblem problem{};
  problem.rows = rows;
  problem.length = int32_t(length);
  problem.lists[int(core::Role::logits)] = {{nullptr, Dtype::bf16}, length, 1};
  if (has_history) problem.lists[int(core::Role::history)].dtype = Dtype::i32;
  return cpu::plan_sampling(problem, threads);
}

TEST(SamplePlan, ScratchIsAFewMiBOrUnderTwoPercentOfTheLogits) {
  for (const int64_t length : {0, 1, 2049, 50257, 128256, 1 << 20, (1 << 23) - 1, 1 << 23}) {
    for (const int64_t rows : {1, 3, 64, 100000}) {
      for (const int threads : {1, 2, 7, 64, 256}) {
        for (const bool has_history : {false, true}) {
          const cpu::SamplePlan plan = plan_for(rows, length, threads, has_history);
          SCOPED_TRACE(testing::Message() << rows << " rows of " << length << " on " << threads);
          ASSERT_LE(int64_t(plan.scratch_bytes()), std::max<int64_t>(6 << 20, rows * length * 2 / 50));
          ASSERT_LE(plan.threads, threads);
          ASSERT_GE(int64_t{plan.parts} * plan.part_length, length);
          ASSERT_GE(int64_t{plan.capacity} << plan.stratum_bits, length);
        }
      }
    }
  }
}

TEST(SamplePlan, ThreadsShareRowsOrALongRowAndSmallCallsHaveOne) {
  EXPECT_EQ(plan_for(8, 1000, 8).threads, 1);
  EXPECT_EQ(plan_for(1, 2 * kTokensPerPart - 1, 8).threads, 1);
  EXPECT_EQ(plan_for(1, 2 * kTokensPerPart, 8).parts, 2);
  EXPECT_EQ(plan_for(2, 1 << 23, 8).parts, 8);
  EXPECT_EQ(plan_for(32, 128256, 8).parts, 1);
  EXPECT_EQ(plan_for(32, 128256, 8).threads, 8);
  EXPECT_EQ(plan_for(2, 128256, 2).threads, 2);
  EXPECT_GE(plan_for(32, 128256, 8, true).buffer_length, 128256);
  EXPECT_LT(plan_for(32, kShortestBuffer + kTileLength + 5, 32, true).buffer_length,
            kShortestBuffer + kTileLength + 5);
}

class CpuSampler : public Sampler {};

SOFTLY_INSTANTIATE(any, CpuSampler, cpu_settings(Dtype::f32));

TEST_P(CpuSampler, RowsThatMisleadTheSubsampleAgree) {
  constexpr int64_t kLength = 2 * kTokensPerPart + 9;
  const int bits = plan_for(1, kLength, 1).stratum_bits;
  // Raising the subsampled tokens makes a guess too high, lowering them too low, and hiding them too wide.
  for (const auto& [spread, shift] :
       {std::pair{Spread::flat, 0.1}, {Spread::flat, -0.1}, {Spread::tied, -kInf}}) {
    Row row = spread_row(spread, kLength);
    for (int32_t stratum = 0; stratum < kLength >> bits; ++stratum)
      row[cpu::subsampled_token(stratum, bits)] += shift;
    check({.logits = reals(row), .top_p = number(0.5), .threads = shift > 0 ? 2 : 1});
    check({.logits = reals(row), .top_k = whole_number(kLength / 2), .threads = shift > 0 ? 1 : 2});
  }
}

TEST_P(CpuSampler, TheCallersFloatingPointModeChangesNothingAndIsKept) {
  // The parameters need rounding, and the first row's subnormal logits decide its ranks.
  Row logits = spread_row(Spread::normal, 40000);
  for (int i = 0; i < 20000; ++i) logits[i] *= 1e-41;
  const std::vector<float> stored(logits.begin(), logits.end());
  const float bias = FLT_TRUE_MIN;
  const auto run = [&] {
    std::vector<int64_t> ids(2 + 2 * 32);
    std::vector<float> probs(stored.size());
    sample_details(view(stored.data(), {2, 20000}), view(ids.data(), {2}),
                   {.logprobs = Logprobs::filtered,
                    .top_tokens = view(&ids[2], {2, 32}),
                    .probs = view(probs.data(), {2, 20000})},
                   {.temperature = 0.7, .top_p = 0.9, .bias = view(&bias, {}), .seed = 1, .step = 2});
    return std::pair(ids, probs);
  };
  set_num_threads(2);
  const auto expected = run();

  std::feclearexcept(FE_ALL_EXCEPT);
  std::fesetround(FE_UPWARD);
  trap();
  const uint64_t mode_before = read_mode();
  const auto upward = run();
  const volatile float one = 1;
  const bool kept =
      read_mode() == mode_before && std::fetestexcept(FE_ALL_EXCEPT) == 0 && one + FLT_MIN > one;
  reset_mode();
  EXPECT_TRUE(kept);
  EXPECT_TRUE(upward == expected);

  const auto flushing = [&] {
    const cpu::FloatMode mode(cpu::Subnormals::flush);
    return run();
  };
  EXPECT_TRUE(flushing() == expected);
}

TEST_P(CpuSampler, AForkedChildDrawsAfreshWithoutItsParentsThreads) {
  const SampleCall call{.logits = repeated(Row(4096, 0), 16), .seed = {}, .step = {}, .threads = 2};
  tokens(call);
  const std::filesystem::path file =
      std::filesystem::path(testing::TempDir()) / std::to_string(std::random_device()());
  const auto drawn = [&] { return testing::PrintToString(tokens(call)); };
  const std::optional<bool> has_drawn =
      in_a_forked_child([&] { return bool(std::ofstream(file) << drawn()); });
  if (!has_drawn) GTEST_SKIP() << "the system cannot fork";
  std::string childs;
  ASSERT_TRUE(*has_drawn && std::getline(std::ifstream(file), childs));
  std::filesystem::remove(file);
  EXPECT_NE(drawn(), childs);
}

}  // namespace
}  // namespace softly::test
