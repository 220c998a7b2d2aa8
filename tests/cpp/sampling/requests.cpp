// What a whole request needs: a bias by ids, the filters' own temperature, many top tokens, and drafts.
#include "harness/memory.hpp"
#include "sampling/chooser.hpp"

namespace softly::test {
namespace {

using enum Dtype;

TEST_P(Sampler, AFilterTemperatureOfOneFiltersBeforeTheTemperature) {
  const Samples got =
      details({.logits = reals({std::log(0.5), std::log(0.3), std::log(0.14), std::log(0.06)}),
               .temperature = number(0.8),
               .top_p = number(0.95),
               .min_p = number(0.05),
               .filter_temperature = number(1)});
  const std::array wanted{0.5548, 0.2930, 0.1130, 0.0392};
  for (size_t i = 0; i < wanted.size(); ++i) EXPECT_NEAR(got.probs[i], wanted[i], 1e-4);
}

TEST_P(Sampler, ABiasByIdsAndAFilterTemperatureFollowTheReference) {
  for (const int64_t n : {1, 40, 3000, 70000}) {
    const Shape batch{n > 3000 ? 9 : 45};
    Chooser chooser(batch, n);
    SampleCall call{.logits = spread_logits({batch[0], n}, kEverySpread), .threads = 2};
    chooser.filters(call);
    call.filter_temperature = chooser.real({1, 1, 0.2, 30, 0});
    call.history = chooser.lists(20, -1, std::min<int64_t>(n, 50), i64);
    call.repetition_penalty = number(1.5);
    call.bias_ids = chooser.lists(30, -2, (n == 3000 ? 50 : n) + 2, i32);
    call.bias_values = Chooser({batch[0], 30}, n).real({-kInf, -3, 0.1, 1e8, -1e8, 6, 2, 1});
    check(call);
  }
}

TEST_P(Sampler, UpTo1024TopTokensFollowTheReference) {
  for (const auto& [n, top_n] : {std::pair(40, 40), {1024, 1024}, {3001, 300}, {9002, 1024}}) {
    SampleCall call = n % 2 == 0 ? adjusted_call({9, n}, bf16, i32) : mixed_call({9, n});
    call.top_n = top_n;
    check(call);
  }
}

TEST(Drafts, AreAcceptedUpToTheFirstThatTheTargetWouldNotDraw) {
  const std::vector<float> logits{0, 1, 1, 0, 0, 1};
  const std::vector<int32_t> drafts{1, 1};
  std::vector<int32_t> tokens(3);
  int64_t count = 0;
  const DraftArrays arrays{.logits = view(logits.data(), {3, 2}),
                           .draft_tokens = view(drafts.data(), {2}),
                           .tokens = view(tokens.data(), {3}),
                           .count = view(&count, {1})};
  verify_draft(arrays, {.temperature = 0});
  EXPECT_EQ(tokens, (std::vector{1, 0, -1}));
  EXPECT_EQ(count, 2);
  EXPECT_TRUE(explain_verify_draft(arrays).starts_with("sampling"));
}

}  // namespace
}  // namespace softly::test
