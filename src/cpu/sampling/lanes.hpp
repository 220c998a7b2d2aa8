// What the sampler needs of vectors beyond simd/. The rule at the top of simd/types.hpp holds in this folder
// too, for all that kernels.cpp includes.
#pragma once

#include <softly/detail/rounding.hpp>

#include "cpu/simd/memory.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

constexpr int kWidth = kLanes<float>;
constexpr float kMinusInfinity = -kInfinity<float>;

using Ints = VectorOf<int32_t, kWidth>::Type;

template <int... kLane>
constexpr Ints lane_bits(std::integer_sequence<int, kLane...> /*lanes*/) {
  return Ints{(1 << kLane)...};
}

/// Lane i holds 2^i.
constexpr Ints kLaneBits = lane_bits(std::make_integer_sequence<int, kWidth>{});

SOFTLY_INLINE int32_t sum_of_lanes(Ints v) {
  return Ints(fold(Floats(v), [](Floats a, Floats b) { return Floats(Ints(a) + Ints(b)); }))[0];
}

/// Bit i says whether lane i is at least `low`, and not at least `high`. Either may be NaN.
SOFTLY_INLINE uint32_t lanes_between(Floats v, Floats low, Floats high) {
#if SOFTLY_VECTOR_BYTES == 64
  return _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(v, low, _CMP_GE_OQ), v, high, _CMP_NGE_UQ);
#elif SOFTLY_VECTOR_BYTES == 32
  return _mm256_movemask_ps(Floats((v >= low) & ~(v >= high)));
#else
  return sum_of_lanes((v >= low) & ~(v >= high) & kLaneBits);
#endif
}

SOFTLY_INLINE bool any_nonzero(Ints v) {
#if SOFTLY_VECTOR_BYTES == 64
  return _mm512_test_epi32_mask(__m512i(v), __m512i(v)) != 0;
#elif SOFTLY_VECTOR_BYTES == 32
  return _mm256_testz_si256(__m256i(v), __m256i(v)) == 0;
#else
  const auto halves = Bits<Doubles>(v);
  return (halves[0] | halves[1]) != 0;
#endif
}

/// detail::ScalarMath, in each lane.
struct VectorMath {
  using Real = Floats;
  using Word = Bits<Floats>;

  static SOFTLY_INLINE Real constant(float value) { return splat(value); }
  static SOFTLY_INLINE Real larger(Real a, Real b) { return SOFTLY_ISA::larger(a, b); }
  static SOFTLY_INLINE Real divide(Real a, Real b) { return a / b; }

#ifdef SOFTLY_INTRINSICS
  static SOFTLY_INLINE Real fma(Real a, Real b, Real c) { return multiply_add(a, b, c); }
#else
  /// In f64 the product is exact, and rounding the sum twice can matter only if the first rounding lands
  /// halfway between two normal floats. The sampler's subnormal results are all exact.
  static SOFTLY_INLINE Real fma(Real a, Real b, Real c) {
    using Wide = VectorOf<double, kWidth>::Type;
    using WideWord = VectorOf<uint64_t, kWidth>::Type;
    const Wide sum = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide) +
                     __builtin_convertvector(c, Wide);
    const Word dropped = __builtin_convertvector(WideWord(sum), Word) << 3;
    if (__builtin_expect(any_nonzero(dropped == 1U << 31), false)) return fma_by_lane(a, b, c);
    return __builtin_convertvector(sum, Real);
  }

  [[gnu::noinline]] static Real fma_by_lane(Real a, Real b, Real c) {
    for (int lane = 0; lane < kWidth; ++lane) c[lane] = detail::ScalarMath::fma(a[lane], b[lane], c[lane]);
    return c;
  }
#endif
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
