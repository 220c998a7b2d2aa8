// The f32 steps that must round alike on every back end, whatever a compiler would fuse or approximate.
#pragma once

#include <softly/detail/host_device.hpp>

#include <cstdint>
#include <cstring>

namespace softly::detail {

/// The same bits as another type.
template <class To, class From>
SOFTLY_INLINE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// The routines that decide a token are templates over a struct like this, so that a back end can run the
/// very same steps on vectors.
struct ScalarMath {
  using Real = float;

  static SOFTLY_INLINE Real constant(float value) { return value; }

  static SOFTLY_INLINE Real larger(Real a, Real b) { return a > b ? a : b; }

  /// Adds the integer in the low bits of `b` to the exponent of `a`.
  static SOFTLY_INLINE Real scale(Real a, Real b) {
    return same_bits<float>(same_bits<uint32_t>(a) + (same_bits<uint32_t>(b) << 23));
  }

  /// a * b + c, where the product is exact, so that it may be fused or not.
  static SOFTLY_INLINE Real exact_product_plus(Real a, Real b, Real c) {
#ifdef __CUDA_ARCH__
    return fma(a, b, c);
#else
    return a * b + c;
#endif
  }

  /// a * b + c, rounded once.
  static SOFTLY_INLINE Real fma(Real a, Real b, Real c) {
#ifdef __CUDA_ARCH__
    return __fmaf_rn(a, b, c);
#else
    return __builtin_fmaf(a, b, c);
#endif
  }

  /// Correctly rounded.
  static SOFTLY_INLINE Real divide(Real a, Real b) {
#ifdef __CUDA_ARCH__
    return __fdiv_rn(a, b);
#else
    return a / b;
#endif
  }
};

}  // namespace softly::detail
