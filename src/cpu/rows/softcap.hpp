// The softcap z = cap * tanh(scale * x / cap) and its slope, on vectors, with their special values.
#pragma once

#include "cpu/rows/factor.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class W>
class Softcap {
 public:
  using V = Vec<W>;

  explicit Softcap(double cap) : cap_(cap), top_(W(cap)) {}

  /// What the other two take for a row: the factors of its scale, and of scale / cap.
  [[nodiscard]] SOFTLY_INLINE Scalars<W, 4> rates(double scale) const {
    return factors<W>(scale, saturate(scale / cap_));
  }

  /// Whatever the scale, -inf stays and +inf gives the cap.
  [[nodiscard]] SOFTLY_INLINE V operator()(const Bundle<W, 4>& rates, V x) const {
    const V z = scaled_tanh(times(x, rates, 2), splat(top_), times(x, rates, 0));
    return x == -kInfinity<W> ? x : saturate(x == kInfinity<W> ? splat(top_) : z);
  }

  /// The derivative of z with respect to scale * x. It is 0 at both infinities.
  [[nodiscard]] SOFTLY_INLINE static V slope(const Bundle<W, 4>& rates, V x) {
    return magnitude(x) == kInfinity<W> ? V{} : tanh_slope(times(x, rates, 2));
  }

 private:
  double cap_;
  W top_;  // the cap in the working type
};

}  // namespace softly::cpu::SOFTLY_ISA
