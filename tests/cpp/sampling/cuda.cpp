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

cuda::SamplePlan plan_for(int64_t rows, int64_t length, const cuda::Limits& limits = cuda::kHopper,
                          int ids = 0, int top_n = 0) {
  core::SampleProblem
      problem{};  // NOLINT(bugprone-invalid-enum-default-initialization): 0 marks an absent array
  problem.rows = rows;
  problem.length = int32_t(length);
  problem.lists[int(core::Role::logits)] = {{nullptr, f32}, length, 1};
  for (const auto role : {core::Role::history, core::Role::bias_ids})
    problem.lists[int(role)] = {{nullptr, i32}, ids, 1};
  problem.top_n = top_n;
  problem.penalised_ids = ids;
  return cuda::plan_sampling(problem, limits);
}

TEST(CudaSamplePlan, EveryPlanCoversItsRowAndFitsItsDevice) {
  for (const cuda::Limits& limits :
       {cuda::kTuring, cuda::kAmpere, cuda::kHopper, cuda::kSmallGreenContext, cuda::kDesktopBlackwell}) {
    for (int64_t length = 0; length <= SOFTLY_MAX_TOKENS; length += 1 + length / 7) {
      for (const int64_t rows : {1, 8, 9, 17, 100, 133, 300, 1 << 30}) {
        const cuda::SamplePlan plan = plan_for(rows, length, limits, std::array{0, 0, 300, 50000}[length % 4],
                                               length % 3 == 0 ? SOFTLY_MAX_TOP_N : 0);
        SCOPED_TRACE(testing::Message() << rows << " rows of " << length << " on sm_" << limits.architecture);
        ASSERT_GE(plan.parts() * plan.part_length, length);
        ASSERT_TRUE(std::has_single_bit(unsigned(plan.threads)));
        ASSERT_LE(plan.blocks, limits.cluster_size);
        ASSERT_LE(plan.shared_bytes,
                  length % 3 == 0 ? limits.shared_bytes : cuda::tuning::most_shared_bytes(limits));
        ASSERT_TRUE(plan.streams ||
                    (plan.staged.tile_length > 0 && plan.staged.tile_length % cuda::kWarp == 0));
      }
    }
  }
}

TEST(CudaSamplePlan, ALargeBatchIsStreamedAndASmallOneSpreadsOutOnTheChip) {
  EXPECT_TRUE(plan_for(1, 262144).holds_all() && plan_for(256, 262144, cuda::kHopper, 2048).streams);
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

// A GPU without clusters streams all these rows. Others stream those that are huge, or have a mask and a
// small top_k, or come in a large batch.
TEST_P(SamplerOnCuda, StreamedRowsAgreeInEveryTypeAndAlignment) {
  for (const Dtype dtype : {f16, bf16, f32}) {
    check(mixed_call({27, 12001}, dtype));
    for (const Dtype mask : {boolean, i32}) {
      SampleCall call = adjusted_call({9, mask == i32 ? 20003 : 20000}, dtype, mask);
      call.bias =
          dtype == bf16 ? std::optional(spread_logits({call.length()}, {Spread::normal}, f16)) : std::nullopt;
      call.logits.arrangement.placement = Placement::flush_end;
      check(call);
      call.top_k = whole_number(100);
      call.prompt = call.history = std::nullopt;
      check(call);
    }
  }
  check(mixed_call({9, 450007}));
  SampleCall large = adjusted_call({kLeastStreamedToDefer / 4 / 48001 + 1, 48001}, bf16, i32);
  large.bias = large.prompt = std::nullopt;
  large.history = Chooser(large.batch(), 1).lists(300, -1, 400, i32);
  large.invalid_token = -2;
  large.logits.elements.back() = encode(bf16, NAN);
  check(large);
}

TEST_P(SamplerOnCuda, AnEstimateNeverDecidesADrawAtTheEdgeOfAToken) {
  for (const double offset : {0.0, -100.0, 1e6, 1e7}) {
    Row row = spread_row(Spread::normal, 20000);
    for (double& z : row) z += offset;
    SampleCall call{.logits = reals(row), .temperature = number(0.7), .top_n = 0};
    const Row probs = details(call).probs;
    Row edges;
    double running = 0;
    for (const double share : probs) {
      running += share;
      for (int step = -3; share > 0.01 && step <= 3; ++step)
        edges.push_back(std::min(1.0, running + step * step * step * 6e-8));
    }
    ASSERT_FALSE(edges.empty());
    call.logits = repeated(row, std::ssize(edges));
    call.uniform = reals(edges);
    check(call);
  }
}

TEST_P(SamplerOnCuda, AnEstimateNeverDecidesANucleusThatEndsAtTheEdgeOfAToken) {
  const Row row = spread_row(Spread::peaked, 20000);
  SampleCall call{
      .logits = reals(row), .temperature = reals({2}, f32, Shape{}), .uniform = number(1), .top_n = 12};
  Row edges;
  double running = 0;
  for (const double logprob : details(call).top_logprobs) {
    running += std::exp(logprob);
    for (int step = -3; step <= 3; ++step) edges.push_back(running + step * step * step * 6e-8);
  }
  call.logits = repeated(row, std::ssize(edges));
  call.top_p = reals(edges);
  check(call);
}

/// Drafts of every fate, for a call whose settings are per request.
std::pair<SampleCall, Drafts> draft_call(int64_t requests, int64_t k, int64_t n, bool adjusts) {
  SampleCall call{.logits = spread_logits({requests, k + 1, n},
                                          {Spread::peaked, Spread::normal, Spread::wide, Spread::tied}),
                  .invalid_token = 0,
                  .ids = adjusts ? i32 : i64};
  Chooser chooser({requests}, n);
  chooser.filters(call);
  if (adjusts) {
    call.allowed = Chooser(call.batch(), 2).lists(n, 0, 9, boolean);
    call.history = chooser.lists(20, -1, n, i64);
    call.frequency_penalty = number(0.5);
    call.bias_ids = chooser.lists(9, -1, n, i32);
    call.bias_values = Chooser({requests, 9}, 3).real({-kInf, 2, 5});
    call.filter_temperature = chooser.real({1, 0.5, 2});
  }
  Row logits;
  std::vector<int64_t> tokens;
  for (int64_t row = 0; row < call.rows(); ++row) {
    if (row % (k + 1) == k) continue;
    const Row noise = spread_row(Spread::normal, n, row);
    for (int64_t id = 0; id < n; ++id)
      logits.push_back(call.logits.real(row * n + id) + noise[n - 1 - id] * double(row / (k + 1) % 3) / 10);
    const int64_t best = std::max_element(logits.end() - n, logits.end()) - (logits.end() - n);
    tokens.push_back(row % 31 == 30 ? -1 : row % 37 == 36 ? n : row % 11 == 10 ? row % n : best);
    if (row % 41 == 40) logits.back() = NAN;
  }
  return {
      call,
      {integers(tokens, i32, {{requests, k}}), reals(logits, n % 2 == 0 ? f32 : f16, {{requests, k, n}})}};
}

TEST_P(SamplerOnCuda, DraftsGetTheVerdictsOfTheCpu) {
  for (const auto& [requests, k, n] :
       {std::array{60, 3, 7}, {30, 4, 1001}, {3, 70, 2}, {5, 0, 50}, {12, 2, 20001}, {4, 1, 300000}}) {
    for (const bool adjusts : {false, true}) {
      SCOPED_TRACE(testing::Message() << requests << " requests of " << n << (adjusts ? ", adjusted" : ""));
      auto [call, drafts] = draft_call(requests, k, n, adjusts);
      EXPECT_EQ(verified(call, drafts), verified(call, drafts, Backend::cpu));
      drafts.logits.reset();
      EXPECT_EQ(verified(call, drafts), verified(call, drafts, Backend::cpu));
    }
  }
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
  for (SampleCall call : {mixed_call({9, 8195}), adjusted_call({9, 8200}, f16, i32), mixed_call({9, 301})}) {
    call.logits.arrangement.placement = Placement::flush_end;
    check(call);
  }
  SampleCall masked = adjusted_call({9, 8200}, bf16, boolean);
  masked.top_k = whole_number(50);
  masked.prompt = masked.history = std::nullopt;
  check(masked);
  const auto [call, drafts] = draft_call(6, 2, 8195, true);
  EXPECT_EQ(verified(call, drafts), verified(call, drafts, Backend::cpu));
}

}  // namespace
}  // namespace softly::test
