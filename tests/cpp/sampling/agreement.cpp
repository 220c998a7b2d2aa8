// The sampler agrees with a sort: on every kind of row, with every option, in every layout.
#include <cfloat>

#include "cpu/sampling/tuning.hpp"
#include "sampling/chooser.hpp"

namespace softly::test {
namespace {

using enum Dtype;
using namespace cpu::tuning::sampling;

TEST_P(Sampler, MixedSettingsAgreeOnShortRows) {
  for (const int64_t n : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100})
    check(mixed_call({90, n}));
}

TEST_P(Sampler, MixedSettingsAgreeOnBothSidesOfEachThreshold) {
  for (const int64_t n : {kPieceLength, kShortRow, kTileLength, kFewestCandidates, kMostCandidates,
                          kPieceLength * kMostGroups}) {
    for (const int64_t side : {-1, 0, 1})
      check(mixed_call({std::clamp<int64_t>(100000 / n, 1, 90), n + side}));
  }
}

TEST_P(Sampler, EachFilterAgreesOnEachKindOfRow) {
  for (const Spread spread : kSpreads) {
    SCOPED_TRACE(int(spread));
    check({.logits = repeated(spread_row(spread, 20011), 7),
           .top_k = integers({0, 50, 3000, 0, 0, 15000, 0}),
           .top_p = reals({1, 0.9, 1, 0.9, 0.4, 0.8, 0.99}),
           .min_p = reals({0, 0, 0, 0, 0, 0, 0.01}),
           .top_n = 32});
  }
}

TEST_P(Sampler, EveryOptionAgreesInEveryType) {
  for (const Dtype dtype : {f16, bf16, f32}) {
    for (const int64_t n : {5, 33, 301, 2 * kTileLength + 18}) {
      check(adjusted_call({27, n}, dtype, n % 2 == 0 ? i32 : boolean));
      if (n < kTileLength) check(adjusted_call({27, n}, dtype, i32));
    }
    check(mixed_call({9, 3 * kTileLength + 1}, dtype));
  }
}

TEST_P(Sampler, EachAdjustmentAgreesAlone) {
  const SampleCall all = adjusted_call({18, 700}, f32, i32);
  for (const auto list :
       {&SampleCall::bias, &SampleCall::allowed, &SampleCall::prompt, &SampleCall::history}) {
    SampleCall call = all;
    call.bias = call.allowed = call.prompt = call.history = std::nullopt;
    call.*list = all.*list;
    check(call);
  }
}

TEST_P(Sampler, ThreadsThatShareARowAgree) {
  for (const int64_t n : {2 * kTokensPerPart - 1, 2 * kTokensPerPart, 3 * kTokensPerPart + 77}) {
    for (const Spread spread : {Spread::normal, Spread::tied}) {
      SampleCall call{.logits = spread_logits({n}, {spread}), .top_p = number(0.8), .threads = 3};
      if (spread == Spread::tied) call.top_k = whole_number(n % 2 == 0 ? 40 : n / 2);
      if (n > 2 * kTokensPerPart) Chooser({}, 2).adjustments(call, i32);
      check(call);
    }
  }
}

TEST_P(Sampler, ManyThreadsWithLittleScratchEachAgree) {
  SampleCall call = adjusted_call({32, kShortestBuffer + kTileLength + 5}, bf16, i32);
  call.threads = 32;
  check(call);
}

TEST_P(Sampler, AnyStridesAgree) {
  const std::vector<Arrangement> arrangements{{.offset = 1, .placement = Placement::flush_end},
                                              {.placement = Placement::flush_start},
                                              {.steps = {3, 1, 1}, .padding = 5, .offset = 3},
                                              {.order = {2, 0, 1}},
                                              {.steps = {-1, 2, -1}, .placement = Placement::flush_start},
                                              {.steps = {1, -1, 3}, .placement = Placement::flush_end}};
  for (const Dtype dtype : {bf16, f32}) {
    for (size_t i = 0; i < arrangements.size(); ++i) {
      const Shape shape{3, 2, i % 2 == 0 ? 301 : kTileLength + 3};
      for (SampleCall call :
           {mixed_call(shape, dtype), adjusted_call(shape, dtype, dtype == f32 ? i32 : boolean)}) {
        call.logits.arrangement = arrangements[i];
        for (auto* list : {&call.bias, &call.allowed, &call.prompt, &call.history}) {
          if (*list) (*list)->arrangement = arrangements[i];
        }
        call.top_p.arrangement = {.order = {1, 0}};
        call.top_k.arrangement = {.steps = {-2, 1}};
        call.output_step = i % 2 == 0 ? -1 : 2;
        call.ids = dtype == f32 ? i32 : i64;
        check(call);
      }
    }
  }
}

TEST_P(Sampler, ArgumentsThatBroadcastAgree) {
  SampleCall call{.logits = spread_logits({2, 3, 4, 70}, kEverySpread),
                  .temperature = reals({0.5, 0, 2}, f16, {{1, 3, 1}}),
                  .top_k = integers({9, 30}, i32, {{2, 1, 1, 1}}),
                  .top_p = reals({0.9}, f32, Shape{}),
                  .bias = spread_logits({70}, {Spread::normal}),
                  .allowed = integers({1, 0, 1, 1}, boolean, {{1, 1, 4, 1}}),
                  .prompt = integers({3, 4, 69}),
                  .history = integers({1, 1, 2, 5, 6, 5}, i32, {{2, 1, 1, 3}}),
                  .repetition_penalty = number(3),
                  .frequency_penalty = number(-2)};
  check(call);
  call.logits = reals(Row(count_of(call.logits.shape), 2), f32, call.logits.shape);
  call.logits.arrangement.steps = {1, 0, 1, 0};
  call.bias = reals({1, 2, 3}, bf16, {{1, 3, 1, 1}});
  check(call);
}

TEST_P(Sampler, SixteenAxesAgree) {
  Shape shape(SOFTLY_MAX_RANK, 2);
  std::fill_n(shape.begin(), 6, 1);
  SampleCall call = mixed_call(shape);
  call.logits.arrangement.steps = {1, 1, 1, 1, 1, 1, -1, 1, -1, 1, -1, 1, -1, 1, -1, 1};
  check(call);
}

TEST_P(Sampler, TokensPastTheLastWordAreNotAllowedAndOtherIdsArePadding) {
  SampleCall call{.logits = spread_logits({4, 100}, {Spread::rising}),
                  .allowed = integers({-1, INT32_MIN}, i32),
                  .history = integers({INT64_MIN, INT64_MAX, (int64_t{1} << 32) + 63, -1, 100, 31}),
                  .presence_penalty = number(50)};
  check(call);
  call.allowed = integers(std::vector<int64_t>(9, -1), i32);
  call.prompt = integers({});
  check(call);
  call.allowed = integers({}, i32);
  EXPECT_EQ(tokens(call), std::vector<int64_t>(4, -1));
}

TEST_P(Sampler, ExtremeValuesAgree) {
  const double tiny = FLT_TRUE_MIN;
  const Rows rows{{FLT_MAX, -FLT_MAX, 0, FLT_MAX}, {-FLT_MAX, -FLT_MAX, -kInf, -FLT_MAX},
                  {tiny, -0.0, 2 * tiny, -tiny},   {1e10, 1e10, 1e10 + 1024, -1e30},
                  {1e-30, 0, 2e-30, -1e-30},       {3, kInf, -kInf, kInf}};
  for (const Row& row : rows) {
    for (const Logprobs logprobs : {Logprobs::raw, Logprobs::tempered, Logprobs::filtered}) {
      SampleCall call{.logits = repeated(row, 60), .logprobs = logprobs};
      Chooser choose({60}, 3);
      call.temperature = choose.real({-0.0, 0.99e-30, 1e-30, 1, 1e3, 0x1p64, 0x1.1p64, 1e38, FLT_MAX});
      call.top_k = choose.count({0, 0, 2, INT64_MAX, INT64_MIN, (int64_t{1} << 32) + 1});
      call.top_p = choose.real({1, 1, tiny, -0.0, 1 - 0x1p-24});
      call.min_p = choose.real({0, 0, tiny, 1});
      call.uniform = choose.real({0, tiny, 0.3, 0.8, 1 - 0x1p-24, 1});
      check(call);
    }
  }
}

}  // namespace
}  // namespace softly::test
