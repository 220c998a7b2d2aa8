// A bad argument to the sampler gets a status and a message that shows it, and nothing is written.
#include <gtest/gtest.h>
#include <softly/softly.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace softly::test {
namespace {

using enum Dtype;

/// Good arguments on [2, 3, 40], in arrays that lie apart, for a test to spoil.
class BadSampling : public testing::Test {
 protected:
  View array(int place, const Extents& shape = {2, 3}, Dtype dtype = f32, const Extents& strides = {}) {
    return {&memory_[256 * place], dtype, shape, strides};
  }

  void expect_refusal(const std::string& message, softly_status status, const std::function<void()>& call) {
    try {
      call();
      ADD_FAILURE() << "nothing was thrown; expected: " << message;
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), status) << message;
      EXPECT_PRED_FORMAT2(testing::IsSubstring, message, error.what());
    }
    EXPECT_EQ(std::ranges::count(memory_, 7), std::ssize(memory_)) << message;
  }

  /// Both calls refuse it.
  void refuse(const std::string& message, const Sampling& sampling = {},
              softly_status status = SOFTLY_BAD_VALUE) {
    expect_refusal(message, status, [&] { sample(logits_, tokens_, sampling, target_); });
    expect_refusal(message, status, [&] { sample_details(logits_, tokens_, {}, sampling, target_); });
  }

  void refuse_details(const std::string& message, const Details& details,
                      softly_status status = SOFTLY_BAD_VALUE) {
    expect_refusal(message, status,
                   [&] { sample_details(logits_, tokens_, details, {.bias = array(7, {40})}); });
  }

  std::vector<double> memory_ = std::vector<double>(256 * 8, 7);
  ConstView logits_ = array(0, {2, 3, 40});
  View tokens_ = array(1, {2, 3}, i64);
  Target target_;
};

TEST_F(BadSampling, LogitsOfTheWrongTypeOrLengthAreRefused) {
  logits_ = array(0, {2, 3, 40}, f64);
  refuse("logits has dtype f64; it must be f16, bf16 or f32", {}, SOFTLY_BAD_TYPE);
  logits_ = array(0, {2, 3, SOFTLY_MAX_TOKENS + 1}, f32, {0, 0, 0});
  refuse("logits has rows of 8388609 tokens; at most 8388608 are allowed");
  logits_ = ConstView(nullptr, f32, {2, 3, 40});
  refuse("logits has 240 elements but its data is NULL");
}

TEST_F(BadSampling, TokensOfTheWrongTypeOrShapeAreRefused) {
  tokens_ = array(1);
  refuse("tokens has dtype f32; it must be i32 or i64", {}, SOFTLY_BAD_TYPE);
  tokens_ = array(1, {6}, i64);
  refuse("tokens has shape [6]; for logits of shape [2, 3, 40] it must have shape [2, 3] or [2, 3, 1]");
  tokens_ = array(1, {2, 3}, i64, {0, 1});
  refuse("tokens overlaps itself");
  tokens_ = array(1, {2, 3}, i32);
  refuse("invalid_token is 2147483648; it must fit in the tokens' type, i32",
         {.invalid_token = int64_t{1} << 31});
}

TEST_F(BadSampling, ABadNumberIsShownWithWhatIsAllowed) {
  refuse("temperature is -0.5; it must be at least 0", {.temperature = -0.5});
  refuse("temperature is 1e+39; it must be at least 0, and finite in f32", {.temperature = 1e39});
  refuse("top_p is 1.0000002; it must be from 0 to 1", {.top_p = 1.0000002});
  refuse("top_p is nan; it must be from 0 to 1", {.top_p = NAN});
  refuse("min_p is -0.1; it must be from 0 to 1", {.min_p = -0.1});
  refuse("uniform is 2; it must be from 0 to 1", {.uniform = 2});
  refuse("repetition_penalty is 0; it must be positive", {.repetition_penalty = 0});
  refuse("repetition_penalty is 1e-50; it must be positive and finite in f32", {.repetition_penalty = 1e-50});
  refuse("frequency_penalty is inf; it must be finite", {.frequency_penalty = INFINITY});
  refuse("presence_penalty is nan; it must be finite", {.presence_penalty = NAN});
}

TEST_F(BadSampling, TheDrawHasOneSource) {
  refuse("seed is given without step", {.seed = 1});
  refuse("step is given without seed", {.step = 1});
  refuse("uniform is given with seed", {.uniform = 0.5, .seed = 1, .step = 1});
  refuse("uniform is given with step", {.uniform = 0.5, .step = 1});
}

TEST_F(BadSampling, AnArrayOfTheWrongTypeIsRefused) {
  refuse("temperature has dtype i32; it must be f16, bf16, f32 or f64",
         {.temperature = array(2, {2, 3}, i32)}, SOFTLY_BAD_TYPE);
  refuse("top_k has dtype f32; it must be i32 or i64", {.top_k = array(2)}, SOFTLY_BAD_TYPE);
  refuse("seed has dtype f32", {.seed = array(2), .step = 0}, SOFTLY_BAD_TYPE);
  refuse("step has dtype bool", {.seed = 0, .step = array(2, {}, boolean)}, SOFTLY_BAD_TYPE);
  refuse("bias has dtype bool", {.bias = array(2, {40}, boolean)}, SOFTLY_BAD_TYPE);
  refuse("allowed has dtype i64; it must be bool, or i32 words", {.allowed = array(2, {2}, i64)},
         SOFTLY_BAD_TYPE);
  refuse("prompt has dtype f32", {.prompt = array(2, {4})}, SOFTLY_BAD_TYPE);
  refuse("history has dtype f16", {.history = array(2, {4}, f16)}, SOFTLY_BAD_TYPE);
}

TEST_F(BadSampling, AnArrayOfTheWrongShapeShowsBothShapes) {
  refuse("top_p has shape [3]; for logits of shape [2, 3, 40] it must be one number",
         {.top_p = array(2, {3})});
  refuse("seed has shape [2]", {.seed = array(2, {2}, i64), .step = 0});
  refuse("uniform has shape [2, 3, 40]", {.uniform = array(2, {2, 3, 40})});
  refuse("bias has shape [39]; it must broadcast to logits's shape [2, 3, 40]", {.bias = array(2, {39})});
  refuse("allowed has shape [2]; it must broadcast", {.allowed = array(2, {2}, boolean)});
  refuse(
      "allowed has shape [3, 2]; for logits of shape [2, 3, 40] it must be one list for all rows, or have "
      "the shape [2, 3]",
      {.allowed = array(2, {3, 2}, i32)});
  refuse("prompt has shape []", {.prompt = array(2, {}, i32)});
  refuse("history has shape [2, 2, 5]", {.history = array(2, {2, 2, 5}, i32)});
  refuse("history has lists of 2147483648 ids; at most 2147483647",
         {.history = array(2, {int64_t{1} << 31}, i32, {0})});
  refuse("prompt has 4 elements but its data is NULL", {.prompt = ConstView(nullptr, i32, {4})});
}

TEST_F(BadSampling, AWordForEveryTokenIsRefusedAsFlagsOfTheWrongType) {
  for (const Extents& shape : {Extents{40}, Extents{41}, Extents{3, 40}, Extents{2, 3, 40}}) {
    refuse("a word for each of the 40 tokens; pass booleans", {.allowed = array(2, shape, i32)});
  }
  EXPECT_NO_THROW(sample(logits_, tokens_, {.allowed = array(2, {39}, i32)}));
  EXPECT_NO_THROW(sample(array(0, {2, 3, 1}), tokens_, {.allowed = array(2, {1}, i32)}));
}

TEST_F(BadSampling, ATableThatLacksAnAxisIsShownAShapeThatFits) {
  refuse("it would fit as [2, 1, 5]", {.history = array(2, {2, 5}, i32)});
}

TEST_F(BadSampling, DetailsOfTheWrongTypeOrShapeAreRefused) {
  refuse_details("logprobs is 3; it must be a softly_logprobs", {.logprobs = Logprobs{3}});
  refuse_details("logprob has dtype f64; it must be f32", {.logprob = array(2, {2, 3}, f64)},
                 SOFTLY_BAD_TYPE);
  refuse_details("rank has dtype f32", {.rank = array(2)}, SOFTLY_BAD_TYPE);
  refuse_details("top_tokens has dtype f32", {.top_tokens = array(2, {2, 3, 4})}, SOFTLY_BAD_TYPE);
  refuse_details("top_logprobs has dtype f16", {.top_logprobs = array(2, {2, 3, 4}, f16)}, SOFTLY_BAD_TYPE);
  refuse_details("probs has dtype bf16", {.probs = array(2, {2, 3, 40}, bf16)}, SOFTLY_BAD_TYPE);
  refuse_details("logprob has shape [2, 1]", {.logprob = array(2, {2, 1})});
  refuse_details("rank has shape [6]", {.rank = array(2, {6}, i32)});
  refuse_details("probs has shape [2, 3, 39]; it must have logits's shape", {.probs = array(2, {2, 3, 39})});
  refuse_details("top_logprobs has shape [2, 3]", {.top_logprobs = array(2)});
  refuse_details("top_logprobs has shape [1, 3, 4]", {.top_logprobs = array(2, {1, 3, 4})});
  refuse_details("an axis of top_n, which is at most 40", {.top_tokens = array(2, {2, 3, 41}, i32)});
  refuse_details("top_logprobs has 5 values a row; it must have top_tokens's 4",
                 {.top_tokens = array(2, {2, 3, 4}, i32), .top_logprobs = array(3, {2, 3, 5})});
  logits_ = array(0, {2, 3, 4});
  expect_refusal("which is at most 4", SOFTLY_BAD_VALUE,
                 [&] { sample_details(logits_, tokens_, {.top_logprobs = array(2, {2, 3, 5})}); });
}

TEST_F(BadSampling, NothingThatIsWrittenMayOverlapAnythingElse) {
  refuse("tokens overlaps history", {.history = array(1, {4}, i64)});
  refuse("tokens overlaps step", {.seed = 0, .step = tokens_});
  refuse_details("probs overlaps logits", {.probs = array(0, {2, 3, 40})});
  refuse_details("logprob overlaps bias", {.logprob = array(7)});
  refuse_details("rank overlaps tokens", {.rank = tokens_});
  refuse_details("probs overlaps top_logprobs",
                 {.top_logprobs = array(2, {2, 3, 1}), .probs = array(2, {2, 3, 40})});
  refuse_details("probs overlaps itself", {.probs = array(2, {2, 3, 40}, f32, {120, 40, 0})});
}

TEST_F(BadSampling, NullsAndStructsOfUnknownSizeAreRefused) {
  const softly_array logits = logits_.c_array();
  const softly_array tokens = tokens_.c_array();
  const auto refuse_c = [&](const std::string& message, softly_status status) {
    expect_refusal(message, SOFTLY_BAD_VALUE, [&] { detail::check(status); });
  };
  const softly_sampling sampling{};
  const softly_details details{};
  softly_target target{};
  softly_default_target(&target, sizeof target);
  target.backend = 9;
  refuse_c("logits is NULL", softly_sample(nullptr, &tokens, nullptr, nullptr));
  refuse_c("tokens is NULL", softly_sample(&logits, nullptr, nullptr, nullptr));
  refuse_c("details is NULL", softly_sample_details(&logits, &tokens, nullptr, nullptr, nullptr));
  refuse_c("sampling has size 0", softly_sample(&logits, &tokens, &sampling, nullptr));
  refuse_c("details has size 0", softly_sample_details(&logits, &tokens, &details, nullptr, nullptr));
  refuse_c("backend is 9", softly_sample(&logits, &tokens, nullptr, &target));
  refuse_c("sampling is NULL", softly_default_sampling(nullptr, sizeof sampling));
  refuse_c("details is NULL", softly_default_details(nullptr, sizeof details));
}

}  // namespace
}  // namespace softly::test
