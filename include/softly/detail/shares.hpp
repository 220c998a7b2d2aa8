// Multiplies a sum of integer weights by a fraction, exactly: by top_p, by min_p, or by the draw's uniform u.
#pragma once

#include <softly/detail/rounding.hpp>

namespace softly::detail {

__extension__ typedef unsigned __int128 Uint128;  // NOLINT(modernize-use-using): nvcc takes only this form

/// A float in [0, 1], as significand / 2^places.
struct Share {
  uint32_t significand;
  int places;

  SOFTLY_INLINE explicit Share(float value) {
    const auto bits = same_bits<uint32_t>(value);
    const int field = static_cast<int>(bits >> 23 & 0xff);
    significand = (bits & 0x7fffff) | (field != 0 ? 0x800000 : 0);
    places = 150 - (field != 0 ? field : 1);
  }
};

/// max(1, ceil(share * total)). top_p keeps tokens until their weights add up to this, and min_p keeps those
/// that weigh this much alone.
SOFTLY_INLINE uint64_t least_weight(float share, uint64_t total) {
  const Share exact(share);
  const Uint128 scaled = Uint128{total} * exact.significand;
  // `scaled` is under 2^88, so any longer shift gives the same.
  return scaled == 0 ? 1
                     : static_cast<uint64_t>((scaled - 1) >> (exact.places < 100 ? exact.places : 100)) + 1;
}

/// The draw's point, floor(u * total), for u = bits / 2^64 and a positive `total`. The draw takes the first
/// token whose running weight exceeds it.
SOFTLY_INLINE uint64_t point_from_bits(uint64_t bits, uint64_t total) {
  return static_cast<uint64_t>(Uint128{total} * bits >> 64);
}

/// The same for a float u in [0, 1]. A u of 1 gives total - 1.
SOFTLY_INLINE uint64_t point_from_uniform(float uniform, uint64_t total) {
  const Share share(uniform);
  const uint64_t point =
      point_from_bits(share.places > 23 ? uint64_t{share.significand} << 40 : ~uint64_t{0}, total);
  return share.places > 87 ? 0 : share.places > 24 ? point >> (share.places - 24) : point;
}

/// What a weight is multiplied by to give its token's probability.
SOFTLY_INLINE float chance_of_one(uint64_t total) {
  return static_cast<float>(1 / static_cast<double>(total));
}

}  // namespace softly::detail
