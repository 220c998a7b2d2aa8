// What is the CUDA sampler's own: its plans, each way to spread a row over blocks, and its scratch memory.
#include <bit>

#include "cuda/rows/tuning.hpp"
#include "cuda/sampling/plan.hpp"
#include "cuda/sampling/tuning.hpp"
#include "harness/gpus.hpp"
#include "harness/memory.hpp"
#include "sampling/chooser.hpp"

namespace softly::test {
namespace {

using enum Dtype;
using namespace cuda::tuning::sampling;

cuda::SamplePlan plan_for(int64_t rows, int64_t length, const cuda::Limits& limits = cuda::kHopper) {
  core::SampleProblem
      problem{};  // NOLINT(bugprone-invalid-enum-default-initialization): 0 marks an absent array
  problem.rows = rows;
  problem.length = int32_t(length);
  problem.lists[int(core::Role::logits)] = {{nullptr, f32}, length, 1};
  return cuda::plan_sampling(problem, limits);
}

TEST(CudaSamplePlan, EveryPlanCoversItsRowAndFitsItsDevice) {
  for (const cuda::Limits& limits :
       {cuda::kTuring, cuda::kAmpere, cuda::kHopper, cuda::kSmallGreenContext, cuda::kDesktopBlackwell}) {
    for (int64_t length = 0; length <= SOFTLY_MAX_TOKENS; length += 1 + length / 7) {
      for (const int64_t rows : {1, 8, 9, 17, 100, 133, 300, 1 << 30}) {
        const cuda::SamplePlan plan = plan_for(rows, length, limits);
        SCOPED_TRACE(testing::Message() << rows << " rows of " << length << " on sm_" << limits.architecture);
        ASSERT_GE(plan.parts() * plan.part_length, length);
        ASSERT_TRUE(std::has_single_bit(unsigned(plan.threads)));
        ASSERT_LE(plan.blocks, limits.cluster_size);
        ASSERT_LE(plan.shared_bytes, cuda::tuning::most_shared_bytes(limits));
        ASSERT_TRUE(plan.tile_length > 0 && plan.tile_length % cuda::kWarp == 0);
      }
    }
  }
}

TEST(CudaSamplePlan, TheLargestVocabulariesStayOnAHopperAndASmallBatchSpreadsOut) {
  EXPECT_TRUE(plan_for(1, 262144).holds_all() && plan_for(256, 262144).holds_all());
  EXPECT_GT(plan_for(1, 128256).blocks, plan_for(256, 128256).blocks);
  EXPECT_EQ(plan_for(1000, 10).threads, cuda::kWarp);
}

class SamplerOnCuda : public Sampler {};

SOFTLY_INSTANTIATE(any, SamplerOnCuda, cuda_settings(f32));

TEST_P(SamplerOnCuda, EveryWayToSpreadARowAgrees) {
  const std::vector<Shape> shapes{{140, 1021},
                                  {140, 2050},
                                  {9, 2 * kFewestBlockTokens},
                                  {9, 3 * kFewestBlockTokens + 1},
                                  {70, kBlockTokens + 1},
                                  {8, 128256},
                                  {18, 70001},
                                  {3, 500003}};
  for (const Shape& shape : shapes) check(mixed_call(shape));
  for (const Dtype dtype : {f16, bf16}) check(mixed_call({9, 50257}, dtype));
  check({.logits = spread_logits({36, 20000}, kEverySpread),
         .top_k = whole_number(kLightTopK),
         .top_p = number(0.9)});
  check(adjusted_call({9, 50257}, bf16, i32));
  check(adjusted_call({2, 450001}, f32, boolean));
}

TEST_P(SamplerOnCuda, ARowGivesTheSameBitsHoweverItIsSpread) {
  for (const Logprobs logprobs : {Logprobs::raw, Logprobs::tempered, Logprobs::filtered}) {
    const auto first_of = [&](int64_t rows) {
      const Samples all = details({.logits = repeated(spread_row(Spread::normal, 20001), rows),
                                   .temperature = number(0.7),
                                   .top_p = number(0.95),
                                   .uniform = number(0.4),
                                   .logprobs = logprobs});
      return std::tuple(all.tokens[0], all.logprob[0],
                        Row(all.top_logprobs.begin(), all.top_logprobs.begin() + 5));
    };
    EXPECT_EQ(first_of(1), first_of(70));
  }
}

TEST_P(SamplerOnCuda, RowsThatMisleadTheGroupsMaximaAgree) {
  // All the leaders lie in two groups, so the others bound the cut-off far too low.
  Row row = spread_row(Spread::normal, 40000);
  for (int i = 0; i < 40000; i += cuda::SamplePlan::kGroups / 2) row[i] += 30;
  check({.logits = repeated(row, 5),
         .top_k = integers({2, 50, 200, 500, 700}),
         .top_p = number(0.99),
         .top_n = 32});
  for (const int infinities : {3, 300}) {
    std::fill_n(row.begin() + 1000, infinities, kInf);
    check({.logits = reals(row), .top_n = 32});
  }
  // Each round of bins parts only a few of these.
  for (int i = 0; i < 40000; ++i) row[i] = std::ldexp(i % 2 == 0 ? 1 : -1, i % 277 - 149);
  check({.logits = repeated(row, 3),
         .temperature = number(1e38),
         .top_k = integers({19990, 20100, 0}),
         .top_p = number(0.7)});
}

TEST_P(SamplerOnCuda, OnlyRawLogProbabilitiesOfHugeRowsNeedScratch) {
  constexpr int64_t kLength = 1 << 21;
  const Allocation memory(Backend::cuda, 64);
  std::byte* const base = memory.bytes().data();
  const float zero = 0;
  copy(Backend::cuda, base, &zero, sizeof zero);
  const ConstView logits(base, f32, {kLength}, {0});
  const View token(base + 16, i64, {});
  const Details raw{.logprob = View(base + 32, f32, {})};
  EXPECT_EQ(sample_scratch_size(logits, token, {}, {}, Cuda{}), 0);
  EXPECT_EQ(sample_scratch_size(ConstView(nullptr, f32, {1000}), token, raw, {}, Cuda{}), 0);
  EXPECT_EQ(sample_scratch_size(logits, token, raw), 0);

  const size_t bytes = sample_scratch_size(logits, token, raw, {}, Cuda{});
  const Allocation scratch(Backend::cuda, bytes);
  const auto run = [&](size_t size) {
    sample_details(logits, token, raw, {}, Cuda{.scratch = scratch.bytes().data(), .scratch_size = size});
  };
  EXPECT_THROW(run(bytes - 1), Error);
  run(bytes);
  float logprob = 0;
  copy(Backend::cuda, &logprob, base + 32, sizeof logprob);
  EXPECT_NEAR(logprob, -std::log(kLength), 1e-5);
}

TEST_P(SamplerOnCuda, ASmallCallOfEachKindIsCleanUnderTheSanitizer) {
  for (SampleCall call : {mixed_call({9, 8195}), adjusted_call({9, 8196}, f16, i32), mixed_call({9, 301})}) {
    call.logits.arrangement.placement = Placement::flush_end;
    check(call);
  }
}

}  // namespace
}  // namespace softly::test
