// Multiplies vectors of the working type by a double, which may lie beyond that type's range.
#pragma once

#include "cpu/simd/math.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// `value` in W, clamped so that it stays finite if it is.
template <class W>
SOFTLY_INLINE W saturated(double value) {
  constexpr double kMost = -Format<W>::kLowest;
  if (!__builtin_isfinite(value)) return W(value);
  return W(value > kMost ? kMost : value < -kMost ? -kMost : value);
}

/// Splits `value` into a power of two and the rest, whose product it is. Both are finite if `value` is, so 0
/// times them stays 0.
template <class W>
SOFTLY_INLINE Scalars<W, 2> factor(double value) {
  const double size = __builtin_fabs(value);
  if (sizeof(W) == 8 || (size >= 0x1p-100 && size <= 0x1p127)) return {1, W(value)};
  const double power = size < 1 ? 0x1p-100 : 0x1p127;
  return {W(power), saturated<W>(value / power)};
}

/// The factor() of each of two values.
template <class W>
SOFTLY_INLINE Scalars<W, 4> factors(double first, double second) {
  const Scalars<W, 2> a = factor<W>(first);
  const Scalars<W, 2> b = factor<W>(second);
  return {a.at[0], a.at[1], b.at[0], b.at[1]};
}

/// `v` times the factor() that starts at `numbers.at[first]`.
template <class W, int kCount>
SOFTLY_INLINE Vec<W> times(Vec<W> v, const Bundle<W, kCount>& numbers, int first = 0) {
  return v * numbers.at[first] * numbers.at[first + 1];
}

}  // namespace softly::cpu::SOFTLY_ISA
