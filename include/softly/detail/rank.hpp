// Ranks tokens for sampling: by larger z, and then by lower id. One integer key holds both, so comparing keys
// compares ranks.
#pragma once

#include <softly/detail/rounding.hpp>

namespace softly::detail {

/// A float's level is its place among all floats, as an integer. Neighbouring floats have neighbouring
/// levels, and both zeros have this one.
constexpr uint32_t kZeroLevel = 0x80000000;
constexpr uint32_t kMinusInfinityLevel = kZeroLevel - 0x7f800000;

/// Word is uint32_t, or a vector of them. A NaN's level lies beyond that of the infinity with its sign.
template <class Word>
SOFTLY_INLINE Word level_of_bits(Word bits) {
  const Word negative = 0 - (bits >> 31);
  return kZeroLevel + (((bits & ~kZeroLevel) ^ negative) - negative);
}

SOFTLY_INLINE uint32_t level_of(float z) { return level_of_bits(same_bits<uint32_t>(z)); }

SOFTLY_INLINE float logit_at(uint32_t level) {
  return same_bits<float>(level >= kZeroLevel ? level - kZeroLevel : 0 - level);
}

/// The token with the larger key ranks first. No two tokens of a row have the same.
using RankKey = uint64_t;

constexpr int kIdBits = 23;
constexpr int32_t kLastId = (1 << kIdBits) - 1;

SOFTLY_INLINE RankKey rank_key(float z, int32_t id) {
  return RankKey{level_of(z)} << kIdBits | static_cast<uint32_t>(kLastId - id);
}

SOFTLY_INLINE uint32_t level_in(RankKey key) { return static_cast<uint32_t>(key >> kIdBits); }
SOFTLY_INLINE float logit_in(RankKey key) { return logit_at(level_in(key)); }
SOFTLY_INLINE int32_t id_in(RankKey key) { return kLastId - static_cast<int32_t>(key & kLastId); }

/// Every token above -inf has at least this key, and no other has.
constexpr RankKey kLeastKey = RankKey{kMinusInfinityLevel + 1} << kIdBits;

}  // namespace softly::detail
