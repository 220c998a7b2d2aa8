// The vector forms of detail::ScalarMath, so that the routines that weigh and penalise tokens give every lane
// the bits that they give on any back end.
#pragma once

#include <softly/detail/weight.hpp>

#include "cpu/sampling/lanes.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

struct VectorMath {
  using Real = Floats;
  using Word = Bits<Floats>;

  static SOFTLY_INLINE Real scale(Real a, Real b) { return Real(Word(a) + (Word(b) << 23)); }
  static SOFTLY_INLINE Real constant(float value) { return splat(value); }
  static SOFTLY_INLINE Real larger(Real a, Real b) { return SOFTLY_ISA::larger(a, b); }
  static SOFTLY_INLINE Real divide(Real a, Real b) { return a / b; }
  static SOFTLY_INLINE Real exact_product_plus(Real a, Real b, Real c) { return multiply_add(a, b, c); }

#ifdef SOFTLY_INTRINSICS
  static SOFTLY_INLINE Real fma(Real a, Real b, Real c) { return multiply_add(a, b, c); }
#else
  /// A fused multiply-add without the instruction. In f64 the product is exact, and rounding the sum twice
  /// can matter only if the first rounding lands halfway between two normal floats. The sampler's subnormal
  /// results are all exact.
  static SOFTLY_INLINE Real fma(Real a, Real b, Real c) {
    const Doubles low = widen<0>(a) * widen<0>(b) + widen<0>(c);
    const Doubles high = widen<2>(a) * widen<2>(b) + widen<2>(c);
    const Word dropped = __builtin_shufflevector(Word(low), Word(high), 0, 2, 4, 6) << 3;
    if (__builtin_expect(any_nonzero(dropped == 1U << 31), false)) return fma_by_lane(a, b, c);
    return __builtin_convertvector(__builtin_shufflevector(low, high, 0, 1, 2, 3), Real);
  }

 private:
  static_assert(kWidth == 4 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

  template <int kFirst>
  static SOFTLY_INLINE Doubles widen(Real v) {
    const auto wide = __builtin_convertvector(v, VectorOf<double, kWidth>::Type);
    return __builtin_shufflevector(wide, wide, kFirst, kFirst + 1);
  }

  [[gnu::noinline]] static Real fma_by_lane(Real a, Real b, Real c) {
    for (int lane = 0; lane < kWidth; ++lane) c[lane] = detail::ScalarMath::fma(a[lane], b[lane], c[lane]);
    return c;
  }
#endif
};

/// Four vectors that take each step together. A weight is a chain of some 70 cycles, and a core does not look
/// far enough ahead to overlap several by itself.
struct Four {
  static constexpr int kTokens = 4 * kWidth;

  Floats at[4];

  template <class Make>
  static SOFTLY_INLINE Four of(Make make) {
    return {{make(0), make(1), make(2), make(3)}};
  }

  // The right side is a Four or a number.
  SOFTLY_INLINE Four operator+(const auto& b) const {
    return of([&](int i) { return at[i] + operand(b, i); });
  }
  SOFTLY_INLINE Four operator-(const auto& b) const {
    return of([&](int i) { return at[i] - operand(b, i); });
  }
  SOFTLY_INLINE Four operator*(const auto& b) const {
    return of([&](int i) { return at[i] * operand(b, i); });
  }

 private:
  static SOFTLY_INLINE Floats operand(const Four& four, int i) { return four.at[i]; }
  static SOFTLY_INLINE float operand(float number, int /*i*/) { return number; }
};

SOFTLY_INLINE Four load_four(const float* from) {
  return Four::of([&](int i) { return load(from + i * kWidth, Whole{}); });
}

struct FourMath {
  using Real = Four;

  static SOFTLY_INLINE Real constant(float value) {
    return Real::of([&](int) { return splat(value); });
  }
  static SOFTLY_INLINE Real larger(const Real& a, const Real& b) {
    return Real::of([&](int i) { return VectorMath::larger(a.at[i], b.at[i]); });
  }
  static SOFTLY_INLINE Real exact_product_plus(const Real& a, const Real& b, const Real& c) {
    return Real::of([&](int i) { return VectorMath::exact_product_plus(a.at[i], b.at[i], c.at[i]); });
  }
  static SOFTLY_INLINE Real fma(const Real& a, const Real& b, const Real& c) {
    return Real::of([&](int i) { return VectorMath::fma(a.at[i], b.at[i], c.at[i]); });
  }
  static SOFTLY_INLINE Real scale(const Real& a, const Real& b) {
    return Real::of([&](int i) { return VectorMath::scale(a.at[i], b.at[i]); });
  }
};

/// Turns z into weights that are yet to be rounded down. Both arrays end in a whole Four.
[[gnu::flatten]] inline void weigh(const detail::Weigher weigher, const float* z, float* to, int32_t count) {
  for (int32_t i = 0; i < count; i += Four::kTokens) {
    const Four weights = weigher.unrounded<FourMath>(load_four(z + i));
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) store(to + i + k * kWidth, Whole{}, weights.at[k]);
  }
}

}  // namespace softly::cpu::SOFTLY_ISA::sampling
