// What AVX2, FMA and F16C do better than the generic templates of the same names, which these overloads
// outrank. The masked stores are left out: they are microcoded, and very slow, on AMD's processors.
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

SOFTLY_INLINE Floats load_first(const void* from, First part, Floats fill) {
  const auto mask = __v8si{0, 1, 2, 3, 4, 5, 6, 7} < part.count;
  return _mm256_blendv_ps(fill, _mm256_maskload_ps(static_cast<const float*>(from), __m256i(mask)),
                          __m256(mask));
}
SOFTLY_INLINE Doubles load_first(const void* from, First part, Doubles fill) {
  return Doubles(load_first(from, First{2 * part.count}, Floats(fill)));
}

SOFTLY_INLINE void store_past_cache(void* to, Floats v) { _mm256_stream_ps(static_cast<float*>(to), v); }
SOFTLY_INLINE void store_past_cache(void* to, Doubles v) { _mm256_stream_pd(static_cast<double*>(to), v); }
SOFTLY_INLINE void store_past_cache(void* to, Halves v) {
  _mm_stream_si128(static_cast<__m128i*>(to), __m128i(v));
}

SOFTLY_INLINE Bits<Floats> zero_extend(Halves v) { return Bits<Floats>(_mm256_cvtepu16_epi32(__m128i(v))); }
SOFTLY_INLINE Halves low_halves(Bits<Floats> v) {
  return Halves(
      _mm_packus_epi32(_mm256_castsi256_si128(__m256i(v)), _mm256_extracti128_si256(__m256i(v), 1)));
}

SOFTLY_INLINE Floats from_f16(Halves v) { return _mm256_cvtph_ps(__m128i(v)); }
SOFTLY_INLINE Halves to_f16(Floats v) { return Halves(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }

}  // namespace softly::cpu::SOFTLY_ISA
