// The C++ interface of sampling.
#pragma once

#include <softly/sample.h>

#include <softly/target.hpp>
#include <softly/view.hpp>

#include <cstdint>
#include <optional>

namespace softly {

enum class Logprobs : int32_t {
  raw = SOFTLY_LOGPROBS_RAW,
  tempered = SOFTLY_LOGPROBS_TEMPERED,
  filtered = SOFTLY_LOGPROBS_FILTERED
};

/// How to draw a token from each row; softly_sampling describes each field.
struct Sampling {
  PerRow<double> temperature = 1;
  PerRow<int64_t> top_k = 0;
  PerRow<double> top_p = 1;
  PerRow<double> min_p = 0;
  std::optional<ConstView> bias = std::nullopt;
  std::optional<ConstView> allowed = std::nullopt;
  std::optional<ConstView> prompt = std::nullopt;
  std::optional<ConstView> history = std::nullopt;
  PerRow<double> repetition_penalty = 1;
  PerRow<double> frequency_penalty = 0;
  PerRow<double> presence_penalty = 0;
  std::optional<PerRow<double>> uniform = std::nullopt;
  std::optional<PerRow<int64_t>> seed = std::nullopt;
  std::optional<PerRow<int64_t>> step = std::nullopt;
  int64_t invalid_token = -1;
  std::optional<ConstView> bias_ids = std::nullopt;
  std::optional<ConstView> bias_values = std::nullopt;
  std::optional<PerRow<double>> filter_temperature = std::nullopt;
  std::optional<ConstView> row = std::nullopt;
};

/// The arrays of verify_draft(); softly_verify_draft describes each.
struct DraftArrays {
  ConstView logits;
  ConstView draft_tokens;
  std::optional<ConstView> draft_logits = std::nullopt;
  View tokens;
  View count;
};

/// What to report besides the tokens; softly_details describes each field.
struct Details {
  Logprobs logprobs = Logprobs::raw;
  std::optional<View> logprob = std::nullopt;
  std::optional<View> rank = std::nullopt;
  std::optional<View> top_tokens = std::nullopt;
  std::optional<View> top_logprobs = std::nullopt;
  std::optional<View> probs = std::nullopt;
};

namespace detail {

/// Turns one call's arguments into their C forms, which live as long as it does.
class SampleArguments : public CArrays<25> {  // the logits, the tokens, 18 in Sampling and 5 in Details
 public:
  const softly_sampling* sampling(const Sampling& given) {
    check(softly_default_sampling(&sampling_, sizeof sampling_));
    sampling_.temperature = per_row(given.temperature);
    sampling_.top_k = per_row(given.top_k);
    sampling_.top_p = per_row(given.top_p);
    sampling_.min_p = per_row(given.min_p);
    sampling_.bias = array(given.bias);
    sampling_.allowed = array(given.allowed);
    sampling_.prompt = array(given.prompt);
    sampling_.history = array(given.history);
    sampling_.repetition_penalty = per_row(given.repetition_penalty);
    sampling_.frequency_penalty = per_row(given.frequency_penalty);
    sampling_.presence_penalty = per_row(given.presence_penalty);
    if (given.uniform) sampling_.uniform = &(uniform_ = per_row(*given.uniform));
    if (given.seed) sampling_.seed = &(seed_ = per_row(*given.seed));
    if (given.step) sampling_.step = &(step_ = per_row(*given.step));
    sampling_.invalid_token = given.invalid_token;
    sampling_.bias_ids = array(given.bias_ids);
    sampling_.bias_values = array(given.bias_values);
    if (given.filter_temperature)
      sampling_.filter_temperature = &(filter_temperature_ = per_row(*given.filter_temperature));
    sampling_.row = array(given.row);
    return &sampling_;
  }

  const softly_details* details(const Details& given) {
    check(softly_default_details(&details_, sizeof details_));
    details_.logprobs = static_cast<int64_t>(given.logprobs);
    details_.logprob = array(given.logprob);
    details_.rank = array(given.rank);
    details_.top_tokens = array(given.top_tokens);
    details_.top_logprobs = array(given.top_logprobs);
    details_.probs = array(given.probs);
    return &details_;
  }

 private:
  softly_sampling sampling_;
  softly_real_per_row uniform_;
  softly_real_per_row filter_temperature_;
  softly_count_per_row seed_;
  softly_count_per_row step_;
  softly_details details_;
};

}  // namespace detail

/// Draws a token from each row along the last axis. `tokens` has the logits' shape with that axis either
/// dropped or of extent 1.
inline void sample(const ConstView& logits, const View& tokens, const Sampling& sampling = {},
                   const Target& target = {}) {
  detail::SampleArguments c;
  detail::check(softly_sample(c.array(logits), c.array(tokens), c.sampling(sampling), target.c_target()));
}

/// Draws the same tokens, and writes each array that `details` has.
inline void sample_details(const ConstView& logits, const View& tokens, const Details& details,
                           const Sampling& sampling = {}, const Target& target = {}) {
  detail::SampleArguments c;
  detail::check(softly_sample_details(c.array(logits), c.array(tokens), c.details(details),
                                      c.sampling(sampling), target.c_target()));
}

/// The bytes of Cuda::scratch that sample_details() needs. sample() needs none.
inline size_t sample_scratch_size(const ConstView& logits, const View& tokens, const Details& details,
                                  const Sampling& sampling = {}, const Target& target = {}) {
  detail::SampleArguments c;
  size_t bytes = 0;
  detail::check(softly_sample_scratch_size(c.array(logits), c.array(tokens), c.details(details),
                                           c.sampling(sampling), target.c_target(), &bytes));
  return bytes;
}

/// How such a call would run, for people.
inline std::string explain_sample(const ConstView& logits, const View& tokens, const Details& details = {},
                                  const Sampling& sampling = {}, const Target& target = {}) {
  detail::SampleArguments c;
  const char* text = nullptr;
  detail::check(softly_explain_sample(c.array(logits), c.array(tokens), c.details(details),
                                      c.sampling(sampling), target.c_target(), &text));
  return text;
}

/// Accepts the first few of each request's draft tokens, and draws one more.
inline void verify_draft(const DraftArrays& arrays, const Sampling& sampling = {},
                         const Target& target = {}) {
  detail::SampleArguments c;
  detail::check(softly_verify_draft(c.array(arrays.logits), c.array(arrays.draft_tokens),
                                    c.array(arrays.draft_logits), c.array(arrays.tokens),
                                    c.array(arrays.count), c.sampling(sampling), target.c_target()));
}

inline size_t verify_draft_scratch_size(const DraftArrays& arrays, const Sampling& sampling = {},
                                        const Target& target = {}) {
  detail::SampleArguments c;
  size_t bytes = 0;
  detail::check(softly_verify_draft_scratch_size(
      c.array(arrays.logits), c.array(arrays.draft_tokens), c.array(arrays.draft_logits),
      c.array(arrays.tokens), c.array(arrays.count), c.sampling(sampling), target.c_target(), &bytes));
  return bytes;
}

inline std::string explain_verify_draft(const DraftArrays& arrays, const Sampling& sampling = {},
                                        const Target& target = {}) {
  detail::SampleArguments c;
  const char* text = nullptr;
  detail::check(softly_explain_verify_draft(
      c.array(arrays.logits), c.array(arrays.draft_tokens), c.array(arrays.draft_logits),
      c.array(arrays.tokens), c.array(arrays.count), c.sampling(sampling), target.c_target(), &text));
  return text;
}

}  // namespace softly
