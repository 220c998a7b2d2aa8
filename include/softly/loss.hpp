// The C++ interface of cross-entropy and token statistics.
#pragma once

#include <softly/loss.h>

#include <softly/target.hpp>
#include <softly/view.hpp>

#include <cstdint>
#include <optional>

namespace softly {

enum class Reduction : int32_t {
  mean = SOFTLY_REDUCTION_MEAN,
  sum = SOFTLY_REDUCTION_SUM,
  none = SOFTLY_REDUCTION_NONE
};

/// One number, or an array with one element.
using Scalar = PerRow<double>;

/// What a loss is; softly_loss_options describes each field.
struct LossOptions {
  int32_t axis = -1;
  Reduction reduction = Reduction::mean;
  std::optional<ConstView> weight = std::nullopt;
  int64_t ignore_index = -100;
  double label_smoothing = 0;
  double z_loss = 0;
  double scale = 1;
  double softcap = 0;
  std::optional<Scalar> divisor = std::nullopt;
  int64_t vocab_start = 0;
  int64_t vocab_size = 0;
};

/// What cross_entropy reads and writes; softly_loss_arrays describes each field.
struct LossArrays {
  ConstView logits;
  ConstView target;
  std::optional<View> loss = std::nullopt;
  std::optional<View> logits_gradient = std::nullopt;
  PerRow<double> loss_gradient = 1;
  std::optional<View> to_state = std::nullopt;
  std::optional<ConstView> from_state = std::nullopt;
};

/// The distribution that token_stats describes; softly_stats_options describes each field.
struct StatsOptions {
  double softcap = 0;
  PerRow<double> temperature = 1;
  int64_t ignore_index = -100;
  int64_t vocab_start = 0;
  int64_t vocab_size = 0;
};

/// What token_stats reads and writes; softly_stats_arrays describes each field.
struct StatsArrays {
  ConstView logits;
  ConstView tokens;
  std::optional<View> logprob = std::nullopt;
  std::optional<View> entropy = std::nullopt;
  std::optional<View> logsumexp = std::nullopt;
  std::optional<View> logits_gradient = std::nullopt;
  std::optional<ConstView> logprob_gradient = std::nullopt;
  std::optional<ConstView> entropy_gradient = std::nullopt;
  std::optional<ConstView> logsumexp_gradient = std::nullopt;
  std::optional<View> to_state = std::nullopt;
  std::optional<ConstView> from_state = std::nullopt;
};

namespace detail {

/// Both call `function(arrays, options, rest...)` with the C structs.
template <class Function, class... Rest>
void call_loss(Function function, const LossArrays& arrays, const LossOptions& options, Rest... rest) {
  CArrays<9> c;  // the seven arrays, the weights and the divisor
  softly_loss_arrays c_arrays;
  check(softly_default_loss_arrays(&c_arrays, sizeof c_arrays));
  c_arrays.logits = c.array(arrays.logits);
  c_arrays.target = c.array(arrays.target);
  c_arrays.loss = c.array(arrays.loss);
  c_arrays.logits_gradient = c.array(arrays.logits_gradient);
  c_arrays.loss_gradient = c.per_row(arrays.loss_gradient);
  c_arrays.to_state = c.array(arrays.to_state);
  c_arrays.from_state = c.array(arrays.from_state);

  softly_loss_options c_options;
  softly_scalar divisor;
  check(softly_default_loss_options(&c_options, sizeof c_options));
  c_options.axis = options.axis;
  c_options.reduction = static_cast<int32_t>(options.reduction);
  c_options.weight = c.array(options.weight);
  c_options.ignore_index = options.ignore_index;
  c_options.label_smoothing = options.label_smoothing;
  c_options.z_loss = options.z_loss;
  c_options.scale = options.scale;
  c_options.softcap = options.softcap;
  if (options.divisor) c_options.divisor = &(divisor = c.per_row(*options.divisor));
  c_options.vocab_start = options.vocab_start;
  c_options.vocab_size = options.vocab_size;
  check(function(&c_arrays, &c_options, rest...));
}

template <class Function, class... Rest>
void call_loss(Function function, const StatsArrays& arrays, const StatsOptions& options, Rest... rest) {
  CArrays<12> c;  // the eleven arrays and the temperature
  softly_stats_arrays c_arrays;
  check(softly_default_stats_arrays(&c_arrays, sizeof c_arrays));
  c_arrays.logits = c.array(arrays.logits);
  c_arrays.tokens = c.array(arrays.tokens);
  c_arrays.logprob = c.array(arrays.logprob);
  c_arrays.entropy = c.array(arrays.entropy);
  c_arrays.logsumexp = c.array(arrays.logsumexp);
  c_arrays.logits_gradient = c.array(arrays.logits_gradient);
  c_arrays.logprob_gradient = c.array(arrays.logprob_gradient);
  c_arrays.entropy_gradient = c.array(arrays.entropy_gradient);
  c_arrays.logsumexp_gradient = c.array(arrays.logsumexp_gradient);
  c_arrays.to_state = c.array(arrays.to_state);
  c_arrays.from_state = c.array(arrays.from_state);

  softly_stats_options c_options;
  check(softly_default_stats_options(&c_options, sizeof c_options));
  c_options.softcap = options.softcap;
  c_options.temperature = c.per_row(options.temperature);
  c_options.ignore_index = options.ignore_index;
  c_options.vocab_start = options.vocab_start;
  c_options.vocab_size = options.vocab_size;
  check(function(&c_arrays, &c_options, rest...));
}

}  // namespace detail

/// Writes all the arrays that it is given to write.
inline void cross_entropy(const LossArrays& arrays, const LossOptions& options = {},
                          const Target& target = {}) {
  detail::call_loss(softly_cross_entropy, arrays, options, target.c_target());
}

/// The bytes of Cuda::scratch that cross_entropy() needs.
inline size_t cross_entropy_scratch_size(const LossArrays& arrays, const LossOptions& options = {},
                                         const Target& target = {}) {
  size_t bytes = 0;
  detail::call_loss(softly_cross_entropy_scratch_size, arrays, options, target.c_target(), &bytes);
  return bytes;
}

/// Writes all the arrays that it is given to write.
inline void token_stats(const StatsArrays& arrays, const StatsOptions& options = {},
                        const Target& target = {}) {
  detail::call_loss(softly_token_stats, arrays, options, target.c_target());
}

/// The bytes of Cuda::scratch that token_stats() needs.
inline size_t token_stats_scratch_size(const StatsArrays& arrays, const StatsOptions& options = {},
                                       const Target& target = {}) {
  size_t bytes = 0;
  detail::call_loss(softly_token_stats_scratch_size, arrays, options, target.c_target(), &bytes);
  return bytes;
}

/// How such a call would run, for people.
inline std::string explain_cross_entropy(const LossArrays& arrays, const LossOptions& options = {},
                                         const Target& target = {}) {
  const char* text = nullptr;
  detail::call_loss(softly_explain_cross_entropy, arrays, options, target.c_target(), &text);
  return text;
}

inline std::string explain_token_stats(const StatsArrays& arrays, const StatsOptions& options = {},
                                       const Target& target = {}) {
  const char* text = nullptr;
  detail::call_loss(softly_explain_token_stats, arrays, options, target.c_target(), &text);
  return text;
}

/// The elements in the state of a row that has `ids` tokens.
inline int64_t loss_state_length(int64_t ids = 1) { return softly_loss_state_length(ids); }

/// Merges the shards' states, which lie along a further first axis of `states`.
inline void merge_loss_states(const ConstView& states, const View& merged, const Target& target = {}) {
  detail::CArrays<2> c;
  detail::check(softly_merge_loss_states(c.array(states), c.array(merged), target.c_target()));
}

/// Turns a gradient that was written for the loss_gradient `assumed` into that for `actual`, in place.
inline void rescale_loss_gradient(const View& logits_gradient, int32_t axis, const PerRow<double>& assumed,
                                  const PerRow<double>& actual, const Target& target = {}) {
  detail::CArrays<3> c;
  const softly_real_per_row c_assumed = c.per_row(assumed);
  const softly_real_per_row c_actual = c.per_row(actual);
  detail::check(
      softly_rescale_loss_gradient(c.array(logits_gradient), axis, &c_assumed, &c_actual, target.c_target()));
}

/// Writes sums * factor to `gradient`, with one rounding. `sums` has the gradient's working type.
inline void round_gradient(const ConstView& sums, const PerRow<double>& factor, const View& gradient,
                           const Target& target = {}) {
  detail::CArrays<3> c;
  const softly_real_per_row c_factor = c.per_row(factor);
  detail::check(softly_round_gradient(c.array(sums), &c_factor, c.array(gradient), target.c_target()));
}

}  // namespace softly
