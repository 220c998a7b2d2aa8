// The C++ interface of softmax, log_softmax, logsumexp and their gradients.
#pragma once

#include <softly/softmax.h>

#include <softly/target.hpp>
#include <softly/view.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace softly {

enum class Operation : int32_t {
  softmax = SOFTLY_SOFTMAX,
  log_softmax = SOFTLY_LOG_SOFTMAX,
  logsumexp = SOFTLY_LOGSUMEXP
};
enum class Empty : int32_t {
  automatic = SOFTLY_EMPTY_DEFAULT,
  nan = SOFTLY_EMPTY_NAN,
  zero = SOFTLY_EMPTY_ZERO
};

/// What to compute; softly_options describes each field.
struct Options {
  int32_t axis = -1;
  std::optional<Extents> axes = std::nullopt;
  Empty empty = Empty::automatic;
  PerRow<double> scale = 1;
  double softcap = 0;
  std::optional<ConstView> bias = std::nullopt;
  PerRow<double> bias_scale = 1;
  std::optional<ConstView> where = std::nullopt;
  std::optional<PerRow<int64_t>> lengths = std::nullopt;
  bool causal = false;
  int64_t window = 0;
  std::optional<PerRow<int64_t>> query_start = std::nullopt;
  std::optional<PerRow<double>> sink = std::nullopt;
};

/// The arrays of a gradient; softly_gradient says which are needed.
struct Gradient {
  std::optional<ConstView> x = std::nullopt;
  std::optional<ConstView> out = std::nullopt;
  std::optional<ConstView> out_gradient = std::nullopt;
  std::optional<View> x_gradient = std::nullopt;
  std::optional<View> bias_gradient = std::nullopt;
  std::optional<View> sink_gradient = std::nullopt;
};

namespace detail {

/// Turns one call's arguments into their C forms, which live as long as it does.
class Arguments : public CArrays<13> {  // the options' seven and a gradient's six
 public:
  const softly_options* options(const Options& given) {
    check(softly_default_options(&options_, sizeof options_));
    options_.axis = given.axis;
    if (given.axes) {
      std::transform(given.axes->begin(), given.axes->end(), axes_.begin(), [](int64_t axis) {
        return static_cast<int32_t>(std::clamp<int64_t>(axis, INT32_MIN, INT32_MAX));
      });
      options_.axes = axes_.data();
      options_.axis_count = given.axes->size();
    }
    options_.empty = static_cast<int64_t>(given.empty);
    options_.scale = per_row(given.scale);
    options_.softcap = given.softcap;
    options_.bias = array(given.bias);
    options_.bias_scale = per_row(given.bias_scale);
    options_.where = array(given.where);
    if (given.lengths) options_.lengths = per_row(*given.lengths);
    options_.causal = given.causal ? 1 : 0;
    options_.window = given.window;
    if (given.query_start) options_.query_start = per_row(*given.query_start);
    if (given.sink) options_.sink = per_row(*given.sink);
    return &options_;
  }

  const softly_gradient* gradient(const Gradient& given) {
    check(softly_default_gradient(&gradient_, sizeof gradient_));
    gradient_.x = array(given.x);
    gradient_.out = array(given.out);
    gradient_.out_gradient = array(given.out_gradient);
    gradient_.x_gradient = array(given.x_gradient);
    gradient_.bias_gradient = array(given.bias_gradient);
    gradient_.sink_gradient = array(given.sink_gradient);
    return &gradient_;
  }

 private:
  std::array<int32_t, SOFTLY_MAX_RANK> axes_;
  softly_options options_;
  softly_gradient gradient_;
};

template <class Function>
void call(Function function, const ConstView& x, const ConstView& out, const Options& options,
          const Target& target) {
  Arguments c;
  check(function(c.array(x), c.array(out), c.options(options), target.c_target()));
}

template <class Function>
void call(Function function, const Gradient& gradient, const Options& options, const Target& target) {
  Arguments c;
  check(function(c.gradient(gradient), c.options(options), target.c_target()));
}

/// Calls a C function that takes an operation first and sets a Result last.
template <class Result, class Function, class... Call>
Result ask(Function function, Operation operation, const Call&... arguments) {
  Result result{};
  call([&](auto... c) { return function(static_cast<int32_t>(operation), c..., &result); }, arguments...);
  return result;
}

}  // namespace detail

inline void softmax(const ConstView& x, const View& out, const Options& options = {},
                    const Target& target = {}) {
  detail::call(softly_softmax, x, out, options, target);
}

inline void log_softmax(const ConstView& x, const View& out, const Options& options = {},
                        const Target& target = {}) {
  detail::call(softly_log_softmax, x, out, options, target);
}

/// `out` has x's shape with the row's axes either dropped or of extent 1.
inline void logsumexp(const ConstView& x, const View& out, const Options& options = {},
                      const Target& target = {}) {
  detail::call(softly_logsumexp, x, out, options, target);
}

/// `options` are those of the call that made `gradient.out`.
inline void softmax_gradient(const Gradient& gradient, const Options& options = {},
                             const Target& target = {}) {
  detail::call(softly_softmax_gradient, gradient, options, target);
}

inline void log_softmax_gradient(const Gradient& gradient, const Options& options = {},
                                 const Target& target = {}) {
  detail::call(softly_log_softmax_gradient, gradient, options, target);
}

inline void logsumexp_gradient(const Gradient& gradient, const Options& options = {},
                               const Target& target = {}) {
  detail::call(softly_logsumexp_gradient, gradient, options, target);
}

/// The strategy and launch shape that a call would use, for people to read.
inline std::string explain(Operation operation, const ConstView& x, const ConstView& out,
                           const Options& options = {}, const Target& target = {}) {
  return detail::ask<const char*>(softly_explain, operation, x, out, options, target);
}

inline std::string explain_gradient(Operation operation, const Gradient& gradient,
                                    const Options& options = {}, const Target& target = {}) {
  return detail::ask<const char*>(softly_explain_gradient, operation, gradient, options, target);
}

/// The bytes of a target's scratch that a call needs. Most need none.
inline size_t scratch_size(Operation operation, const ConstView& x, const ConstView& out,
                           const Options& options = {}, const Target& target = {}) {
  return detail::ask<size_t>(softly_scratch_size, operation, x, out, options, target);
}

inline size_t gradient_scratch_size(Operation operation, const Gradient& gradient,
                                    const Options& options = {}, const Target& target = {}) {
  return detail::ask<size_t>(softly_gradient_scratch_size, operation, gradient, options, target);
}

}  // namespace softly
