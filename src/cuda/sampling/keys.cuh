// Sets of tokens, and measures that the sampler sums over them: counts and weights. A token's level is its z
// as an ordered integer, and its key is the level and then the id, so that keys order tokens by rank.
#pragma once

#include <softly/detail/weight.hpp>

#include "cuda/sampling/tokens.cuh"

namespace softly::cuda::sampling {

using detail::kLeastKey;
using detail::RankKey;

/// The least key of a level.
SOFTLY_DEVICE RankKey bottom_of(uint32_t level) { return RankKey{level} << detail::kIdBits; }

/// From `low` to `high`, both included.
struct Levels {
  uint32_t low;
  uint32_t high;
};

// A set says whether it `has` a token, and more cheaply whether it `may_have` one of a quad.

/// The tokens whose key is `least` or more. `least` is at least kLeastKey, which keeps the -inf of padding
/// out.
class From {
 public:
  SOFTLY_DEVICE explicit From(RankKey least) : z_(detail::logit_in(least)), id_(detail::id_in(least)) {}

  [[nodiscard]] SOFTLY_DEVICE bool has(float z, int id) const { return z > z_ || (z == z_ && id <= id_); }
  [[nodiscard]] SOFTLY_DEVICE bool may_have(const Quad& z) const { return fold<1>(z, Larger{})[0] >= z_; }

 private:
  float z_;
  int id_;
};

/// The bins of a histogram over two or more finite levels. They are equally wide in z, and bin 0 is the
/// highest. The last may reach a little lower than the levels. Any other token gets a number past the last.
class Bins {
 public:
  SOFTLY_DEVICE Bins(Levels levels, int count) {
    const float top = detail::logit_at(levels.high);
    const float bottom = detail::logit_at(levels.low);
    // This power of two keeps the width and the slope finite.
    unit_ = top - bottom > 0x1p100F ? 0x1p-8F : top - bottom < 0x1p-100F ? 0x1p100F : 1;
    top_ = __fmul_ru(top, unit_);
    slope_ = (float(count) - 0.5F) * rough_reciprocal(depth(bottom));
  }

  [[nodiscard]] SOFTLY_DEVICE uint32_t of(float z) const {
    constexpr float kRounder = 0x1.8p23F;  // adding it leaves an integer in the low bits
    return __float_as_uint(__fmaf_rd(depth(z), slope_, kRounder)) - __float_as_uint(kRounder);
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE float depth(float z) const { return fmaf(z, -unit_, top_); }

  float unit_;
  float top_;
  float slope_;
};

struct InBin {
  Bins bins;
  uint32_t bin;

  [[nodiscard]] SOFTLY_DEVICE bool has(float z, int /*id*/) const { return bins.of(z) == bin; }
  [[nodiscard]] SOFTLY_DEVICE bool may_have(const Quad& z) const {
    return fold<1>(generate<4>([&](int i) { return has(z[i], 0); }),
                   [](bool a, bool b) { return a || b; })[0];
  }
};

/// Calls `body(z, id)` with each of this thread's tokens in a set. Lanes first note in a bit mask which quads
/// may have any, and then visit those few together, so the warp hardly diverges.
template <class Set, class Body>
SOFTLY_DEVICE void each_in(const StagedTokens& tokens, const Set& set, Body body) {
  constexpr int kTurn = 4 * kWarp;
  tokens.each_tile(tokens.part(), [&](const Tile& tile) {
#pragma unroll 1
    for (int start = 4 * lane() - tokens.lead(); start < tile.count; start += 32 * kTurn) {
      const int turns = min(32, core::ceil_div(tile.count - start, kTurn));
      uint32_t noted = 0;
#pragma unroll 4
      for (int turn = 0; turn < turns; ++turn)
        noted |= set.may_have(tile.quad(start + turn * kTurn)) ? 1U << turn : 0;
#pragma unroll 1
      for (; noted != 0; noted &= noted - 1) {
        const int j = start + (__ffs(int(noted)) - 1) * kTurn;
        const Quad z = tile.quad(j);
        uint32_t found = 0;
        unrolled<4>([&](int i) { found |= set.has(z[i], tile.first + j + i) ? 1U << i : 0; });
#pragma unroll 1
        for (; found != 0; found &= found - 1) {
          const int token = j + __ffs(int(found)) - 1;
          body(tile.z[token], tile.first + token);
        }
      }
    }
  });
}

// A measure gives a token's amount from its z: what it adds to a sum. It gives 0 for -inf.

struct Count {
  SOFTLY_DEVICE uint64_t operator()(float z) const { return z > kMinusInfinity ? 1 : 0; }
};

/// Counts the tokens of one level.
struct Ties {
  float level;

  SOFTLY_DEVICE uint64_t operator()(float z) const { return z == level ? 1 : 0; }
};

struct Weight {
  detail::Weigher weigher;

  SOFTLY_DEVICE uint64_t operator()(float z) const { return weigher.weight(z); }

  /// The least key that weighs `least` or more, where the level `top` has the full weight. A warp finds it by
  /// a 32-way search, in which each lane tries one level in each step.
  [[nodiscard]] SOFTLY_DEVICE RankKey least_key(uint64_t least, uint32_t top) const {
    Levels open{detail::kMinusInfinityLevel, top};  // too light, and heavy enough
#pragma unroll 1
    while (open.high - open.low > 1) {
      const uint32_t gap = open.high - open.low;
      const auto probe = [&](uint32_t index) {
        return open.low + min(core::ceil_div<uint32_t>(gap, kWarp) * index, gap);
      };
      const int first =
          __ffs(int(__ballot_sync(kWholeWarp, weigher.weight(detail::logit_at(probe(lane() + 1))) >= least)));
      open = {probe(first - 1), probe(first)};
    }
    return bottom_of(open.high);
  }
};

}  // namespace softly::cuda::sampling
