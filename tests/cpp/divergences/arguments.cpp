// The combinations of a divergence's arrays that are refused, and the state that is not yet whole.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <softly/softly.hpp>

namespace softly::test {
namespace {

class DivergenceArguments : public testing::Test {
 protected:
  static std::string refusal(Divergence kind, const DivergenceArrays& arrays,
                             const DivergenceOptions& options = {}) {
    try {
      (kind == Divergence::kl ? kl_divergence : js_divergence)(arrays, options, {});
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  std::array<float, 32> memory{0, 1, 1, 0};
  View p = view(memory.data(), {2});
  View q = view(&memory[2], {2});
  View value = view(&memory[4], {});
  View state = view(&memory[8], {divergence_state_length()});
  View other = view(&memory[16], {divergence_state_length()});
};

TEST_F(DivergenceArguments, WhatCannotBeHonouredIsRefusedByName) {
  using enum Divergence;
  const std::array<std::pair<std::string, std::string>, 7> refusals{{
      {refusal(kl, {p, q}), "arrays has nothing to write"},
      {refusal(kl, {.p = p, .q = q, .value = value}, {.beta = 0.25}), "beta is 0.25; only the JS"},
      {refusal(kl, {.p = p, .q = q, .p_gradient = p, .q_gradient = q}),
       "p_gradient and q_gradient both replace"},
      {refusal(kl, {.p = p, .q = q, .p_gradient = q}), "p_gradient overlaps q"},
      {refusal(kl, {.p = p, .q = q, .to_state = state, .from_state = other}),
       "to_state is given with from_state"},
      {refusal(js, {.p = p, .q = q, .value = value, .to_state = state, .from_state = other}),
       "to_state is given"},
      {refusal(js, {.p = p, .q = q, .value = value, .earlier_state = other}),
       "earlier_state is given with a result"},
  }};
  for (const auto& [message, start] : refusals) EXPECT_EQ(message.substr(0, start.size()), start) << message;
  EXPECT_EQ(memory, (std::array<float, 32>{0, 1, 1, 0}));
}

TEST_F(DivergenceArguments, SlicesOfJsWithoutTheirSecondRoundGiveNan) {
  js_divergence({.p = p, .q = q, .to_state = state});
  js_divergence({.p = p, .q = q, .to_state = state, .earlier_state = state});
  js_divergence({.p = p, .q = q, .value = value, .from_state = state});
  EXPECT_TRUE(std::isnan(memory[4]));
}

}  // namespace
}  // namespace softly::test
