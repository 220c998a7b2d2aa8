// The C++ interface of the KL and JS divergences.
#pragma once

#include <softly/divergence.h>

#include <softly/loss.hpp>

namespace softly {

enum class Divergence : int32_t { kl = SOFTLY_KL, js = SOFTLY_JS };

/// What a divergence is; softly_divergence_options describes each field.
struct DivergenceOptions {
  int32_t axis = -1;
  Reduction reduction = Reduction::mean;
  double beta = 0.5;
  PerRow<double> temperature = 1;
  std::optional<Scalar> divisor = std::nullopt;
  double p_scale = 1;
  double p_softcap = 0;
  double q_scale = 1;
  double q_softcap = 0;
};

/// What a divergence reads and writes; softly_divergence_arrays describes each field.
struct DivergenceArrays {
  ConstView p;
  ConstView q;
  std::optional<ConstView> counted = std::nullopt;
  std::optional<View> value = std::nullopt;
  std::optional<View> p_gradient = std::nullopt;
  std::optional<View> q_gradient = std::nullopt;
  PerRow<double> value_gradient = 1;
  std::optional<View> to_state = std::nullopt;
  std::optional<ConstView> from_state = std::nullopt;
  std::optional<ConstView> earlier_state = std::nullopt;
};

namespace detail {

/// Calls `function(arrays, options)` with the C structs.
template <class Function>
void call_divergence(const DivergenceArrays& arrays, const DivergenceOptions& options, Function function) {
  CArrays<12> c;  // the ten arrays, the temperature and the divisor
  softly_divergence_arrays c_arrays;
  check(softly_default_divergence_arrays(&c_arrays, sizeof c_arrays));
  c_arrays.p = c.array(arrays.p);
  c_arrays.q = c.array(arrays.q);
  c_arrays.counted = c.array(arrays.counted);
  c_arrays.value = c.array(arrays.value);
  c_arrays.p_gradient = c.array(arrays.p_gradient);
  c_arrays.q_gradient = c.array(arrays.q_gradient);
  c_arrays.value_gradient = c.per_row(arrays.value_gradient);
  c_arrays.to_state = c.array(arrays.to_state);
  c_arrays.from_state = c.array(arrays.from_state);
  c_arrays.earlier_state = c.array(arrays.earlier_state);

  softly_divergence_options c_options;
  softly_scalar divisor;
  check(softly_default_divergence_options(&c_options, sizeof c_options));
  c_options.axis = options.axis;
  c_options.reduction = static_cast<int32_t>(options.reduction);
  c_options.beta = options.beta;
  c_options.temperature = c.per_row(options.temperature);
  if (options.divisor) c_options.divisor = &(divisor = c.per_row(*options.divisor));
  c_options.p_scale = options.p_scale;
  c_options.p_softcap = options.p_softcap;
  c_options.q_scale = options.q_scale;
  c_options.q_softcap = options.q_softcap;
  check(function(&c_arrays, &c_options));
}

}  // namespace detail

/// Both write all the arrays that they are given to write.
inline void kl_divergence(const DivergenceArrays& arrays, const DivergenceOptions& options = {},
                          const Target& target = {}) {
  detail::call_divergence(
      arrays, options, [&](auto... structs) { return softly_kl_divergence(structs..., target.c_target()); });
}

inline void js_divergence(const DivergenceArrays& arrays, const DivergenceOptions& options = {},
                          const Target& target = {}) {
  detail::call_divergence(
      arrays, options, [&](auto... structs) { return softly_js_divergence(structs..., target.c_target()); });
}

/// The bytes of Cuda::scratch that such a call needs.
inline size_t divergence_scratch_size(Divergence kind, const DivergenceArrays& arrays,
                                      const DivergenceOptions& options = {}, const Target& target = {}) {
  size_t bytes = 0;
  detail::call_divergence(arrays, options, [&](auto... structs) {
    return softly_divergence_scratch_size(static_cast<int32_t>(kind), structs..., target.c_target(), &bytes);
  });
  return bytes;
}

/// How such a call would run, for people.
inline std::string explain_divergence(Divergence kind, const DivergenceArrays& arrays,
                                      const DivergenceOptions& options = {}, const Target& target = {}) {
  const char* text = nullptr;
  detail::call_divergence(arrays, options, [&](auto... structs) {
    return softly_explain_divergence(static_cast<int32_t>(kind), structs..., target.c_target(), &text);
  });
  return text;
}

/// The elements in a row's state.
inline int64_t divergence_state_length() { return softly_divergence_state_length(); }

}  // namespace softly
