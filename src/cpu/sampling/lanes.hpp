// Vectors of integers, comparisons as bit masks, and stream compaction, which only the sampler needs.
#pragma once

#include "cpu/simd/memory.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

constexpr int kWidth = kLanes<float>;
constexpr float kMinusInfinity = -kInfinity<float>;

using Ints = VectorOf<int32_t, kWidth>::Type;

template <int... kLane>
constexpr Ints ints_of(std::integer_sequence<int, kLane...> /*lanes*/) {
  return Ints{kLane...};
}

/// Lane i holds i, and 2^i.
constexpr Ints kLaneNumbers = ints_of(std::make_integer_sequence<int, kWidth>{});
constexpr Ints kLaneBits = (Ints{} + 1) << kLaneNumbers;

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

/// Stream compaction of kCount values: lists the ids of those for which choose(vector, offset) sets a bit,
/// and returns how many they are. Ids count from `first_id`. It may write all kCount places.
template <int kCount, class Choose>
SOFTLY_INLINE int32_t find_chosen(const float* values, int32_t first_id, int32_t* ids, Choose choose) {
  size_t count = 0;
#if SOFTLY_VECTOR_BYTES == 64
  Ints own = kLaneNumbers + first_id;
#pragma GCC unroll 4
  for (int i = 0; i < kCount; i += kWidth, own += kWidth) {
    // Compressing straight to memory is microcoded, and very slow, on AMD's processors.
    const auto chosen = __mmask16(choose(load(values + i, Whole{}), i));
    _mm512_storeu_si512(ids + count, _mm512_mask_compress_epi32(__m512i(own), chosen, __m512i(own)));
    count += __builtin_popcount(chosen);
  }
#else
  // The end of each loop over bits is mispredicted, so one takes as many as a word has.
  for (int first = 0; first < kCount; first += 64) {
    uint64_t chosen = 0;
#pragma GCC unroll 16
    for (int i = 0; i < 64; i += kWidth)
      chosen |= uint64_t{choose(load(values + first + i, Whole{}), first + i)} << i;
    for (; chosen != 0; chosen &= chosen - 1) ids[count++] = first_id + first + __builtin_ctzll(chosen);
  }
#endif
  return int32_t(count);
}

}  // namespace softly::cpu::SOFTLY_ISA::sampling
