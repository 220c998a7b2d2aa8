// Overloads of simd/'s generic templates, for what AVX2, FMA and F16C do better. The masked stores are left
// out: they are microcoded, and very slow, on AMD's processors.
#pragma once

#include <immintrin.h>

#include "cpu/simd/types.hpp"

namespace softly::cpu::SOFTLY_ISA {

SOFTLY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
SOFTLY_INLINE Doubles multiply_add(Doubles a, Doubles b, Doubles c) { return _mm256_fmadd_pd(a, b, c); }

SOFTLY_INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
SOFTLY_INLINE Doubles larger(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }

SOFTLY_INLINE Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
SOFTLY_INLINE Doubles lesser(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }

SOFTLY_INLINE Floats select_by_flags(const uint8_t* flags, Floats a, Floats b) {
  return Bits<Floats>(_mm256_cvtepu8_epi32(_mm_loadu_si64(flags))) != 0 ? a : b;
}

SOFTLY_INLINE Floats load_first(const void* from, First first, Floats fill) {
  const auto mask = __v8si{0, 1, 2, 3, 4, 5, 6, 7} < first.count;
  return _mm256_blendv_ps(fill, _mm256_maskload_ps(static_cast<const float*>(from), __m256i(mask)),
                          __m256(mask));
}
SOFTLY_INLINE Doubles load_first(const void* from, First first, Doubles fill) {
  return Doubles(load_first(from, First{2 * first.count}, Floats(fill)));
}

SOFTLY_INLINE void store_non_temporal(void* to, Floats v) { _mm256_stream_ps(static_cast<float*>(to), v); }
SOFTLY_INLINE void store_non_temporal(void* to, Doubles v) { _mm256_stream_pd(static_cast<double*>(to), v); }
SOFTLY_INLINE void store_non_temporal(void* to, Halves v) {
  _mm_stream_si128(static_cast<__m128i*>(to), __m128i(v));
}

/// The broadcast is part of the load, so one shuffle does it all. An index of -1 gives a byte of 0.
SOFTLY_INLINE Floats from_bf16(Halves v) {
  const __m256i places = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706,  //
                                           -1, 0x0908, -1, 0x0b0a, -1, 0x0d0c, -1, 0x0f0e);
  return Floats(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(__m128i(v)), places));
}

/// Rounds to nearest even. A NaN is truncated instead, under which a quiet NaN stays a NaN.
SOFTLY_INLINE Halves to_bf16(Floats v) {
  const auto bits = Bits<Floats>(v);
  const auto numbers = Bits<Floats>(_mm256_cmp_ps(v, v, _CMP_ORD_Q));
  const auto rounded = __m256i(bits + (numbers & (0x7fff + (bits >> 16 & 1))));
  const __m256i high_halves = _mm256_shuffle_epi8(rounded, _mm256_set1_epi64x(0x0f0e'0b0a'0706'0302));
  return Halves(_mm256_castsi256_si128(_mm256_permute4x64_epi64(high_halves, 0b10'00)));
}

SOFTLY_INLINE Floats from_f16(Halves v) { return _mm256_cvtph_ps(__m128i(v)); }
SOFTLY_INLINE Halves to_f16(Floats v) { return Halves(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }

}  // namespace softly::cpu::SOFTLY_ISA
