// Exact shares of a sum of weights: the products with top_p, min_p and the draw's u.
#pragma once

#include <softly/detail/rounding.hpp>

namespace softly::detail {

__extension__ typedef unsigned __int128 Uint128;  // NOLINT(modernize-use-using): nvcc takes only this form

/// `share` times `total`, for a share in [0, 1].
struct Product {
  uint64_t floor;
  bool has_fraction;
};

SOFTLY_INLINE Product product(float share, uint64_t total) {
  const auto bits = same_bits<uint32_t>(share);
  const int field = static_cast<int>(bits >> 23 & 0xff);
  const uint32_t significand = (bits & 0x7fffff) | (field != 0 ? 0x800000 : 0);
  const Uint128 scaled = Uint128{total} * significand;
  // `scaled` is under 2^88, so any longer shift gives the same.
  const int shift = field > 50 ? 150 - field : 100;
  const auto whole = static_cast<uint64_t>(scaled >> shift);
  return {whole, Uint128{whole} << shift != scaled};
}

/// The least weight that is positive and not under share * total. top_p keeps tokens until their weights add
/// up to this, and min_p those that weigh this much alone.
SOFTLY_INLINE uint64_t least_weight(float share, uint64_t total) {
  const Product exact = product(share, total);
  return exact.floor + (exact.has_fraction || exact.floor == 0 ? 1 : 0);
}

/// A draw takes the first token whose running weight exceeds its point, which is under the positive `total`.
SOFTLY_INLINE uint64_t point_from_uniform(float uniform, uint64_t total) {
  const uint64_t point = product(uniform, total).floor;
  return point < total ? point : total - 1;
}

/// The same for u = bits / 2^64.
SOFTLY_INLINE uint64_t point_from_bits(uint64_t bits, uint64_t total) {
  return static_cast<uint64_t>(Uint128{total} * bits >> 64);
}

}  // namespace softly::detail
