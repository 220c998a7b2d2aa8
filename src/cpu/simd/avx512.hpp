// Overloads of simd/'s generic templates, for what AVX-512 does better.
#pragma once

#include <immintrin.h>

#include "cpu/simd/types.hpp"

namespace softly::cpu::SOFTLY_ISA {

SOFTLY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
SOFTLY_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return _mm512_fmadd_pd(a, b, c); }

// GCC 12 warns of an uninitialised variable inside the unmasked forms of several intrinsics. The forms with a
// full mask compile to the same instructions.
constexpr __mmask16 kAllFloats = 0xffff;
constexpr __mmask8 kAllDoubles = 0xff;

SOFTLY_INLINE Floats larger(Floats a, Floats b) { return _mm512_maskz_max_ps(kAllFloats, a, b); }
SOFTLY_INLINE Doubles larger(Doubles a, Doubles b) { return _mm512_maskz_max_pd(kAllDoubles, a, b); }

SOFTLY_INLINE Floats lesser(Floats a, Floats b) { return _mm512_maskz_min_ps(kAllFloats, a, b); }
SOFTLY_INLINE Doubles lesser(Doubles a, Doubles b) { return _mm512_maskz_min_pd(kAllDoubles, a, b); }

SOFTLY_INLINE Floats select_by_flags(const uint8_t* flags, Floats a, Floats b) {
  const __m128i bytes = _mm_loadu_epi8(flags);
  return _mm512_mask_blend_ps(_mm_test_epi8_mask(bytes, bytes), b, a);
}
SOFTLY_INLINE Doubles select_by_flags(const uint8_t* flags, Doubles a, Doubles b) {
  const __m128i bytes = _mm_loadu_si64(flags);
  return _mm512_mask_blend_pd(_mm_test_epi8_mask(bytes, bytes), b, a);
}

// vreduce gives t - floor(t), which is 0 for -inf, and vscalef multiplies by 2^floor(t) for any t. So
// power_of_two() needs neither the rounding nor the clamping of its generic form.
constexpr int kAboveFloor = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;

template <int kOffset, class Polynomial>
SOFTLY_INLINE Floats power_of_two(Floats t, Polynomial polynomial) {
  return _mm512_maskz_scalef_ps(kAllFloats,
                                polynomial(Floats(_mm512_reduce_ps(t, kAboveFloor)), true, kOffset), t);
}
template <int kOffset, class Polynomial>
SOFTLY_INLINE Doubles power_of_two(Doubles t, Polynomial polynomial) {
  return _mm512_maskz_scalef_pd(kAllDoubles,
                                polynomial(Doubles(_mm512_reduce_pd(t, kAboveFloor)), true, kOffset), t);
}

SOFTLY_INLINE unsigned mask_of(First first) { return (1U << first.count) - 1; }

SOFTLY_INLINE Floats load_first(const void* from, First first, Floats fill) {
  return _mm512_mask_loadu_ps(fill, mask_of(first), from);
}
SOFTLY_INLINE Doubles load_first(const void* from, First first, Doubles fill) {
  return _mm512_mask_loadu_pd(fill, mask_of(first), from);
}
SOFTLY_INLINE Halves load_first(const void* from, First first, Halves fill) {
  return Halves(_mm256_mask_loadu_epi16(__m256i(fill), mask_of(first), from));
}

SOFTLY_INLINE void store_first(void* to, First first, Floats v) {
  _mm512_mask_storeu_ps(to, mask_of(first), v);
}
SOFTLY_INLINE void store_first(void* to, First first, Doubles v) {
  _mm512_mask_storeu_pd(to, mask_of(first), v);
}
SOFTLY_INLINE void store_first(void* to, First first, Halves v) {
  _mm256_mask_storeu_epi16(to, mask_of(first), __m256i(v));
}

SOFTLY_INLINE void store_non_temporal(void* to, Floats v) { _mm512_stream_ps(static_cast<float*>(to), v); }
SOFTLY_INLINE void store_non_temporal(void* to, Doubles v) { _mm512_stream_pd(static_cast<double*>(to), v); }
SOFTLY_INLINE void store_non_temporal(void* to, Halves v) {
  _mm256_stream_si256(static_cast<__m256i*>(to), __m256i(v));
}

SOFTLY_INLINE Bits<Floats> zero_extend(Halves v) {
  return Bits<Floats>(_mm512_maskz_cvtepu16_epi32(kAllFloats, __m256i(v)));
}

/// Rounds to nearest even. A NaN is truncated instead, under which a quiet NaN stays a NaN.
SOFTLY_INLINE Halves to_bf16(Floats v) {
  const __mmask16 numbers = _mm512_cmp_ps_mask(v, v, _CMP_ORD_Q);
  const __mmask16 odd = _mm512_test_epi32_mask(__m512i(v), _mm512_set1_epi32(0x10000));
  const __m512i half = _mm512_mask_blend_epi32(odd, _mm512_set1_epi32(0x7fff), _mm512_set1_epi32(0x8000));
  const auto words = __v32hu(_mm512_mask_add_epi32(__m512i(v), numbers, __m512i(v), half));
  return __builtin_shufflevector(words, words, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
}

SOFTLY_INLINE Floats from_f16(Halves v) { return _mm512_maskz_cvtph_ps(kAllFloats, __m256i(v)); }
SOFTLY_INLINE Halves to_f16(Floats v) {
  return Halves(_mm512_maskz_cvtps_ph(kAllFloats, v, _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace softly::cpu::SOFTLY_ISA
