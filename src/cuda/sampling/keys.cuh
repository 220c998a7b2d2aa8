// Sets of tokens, and measures that the sampler sums over them: counts and weights. A token's level is its z
// as an ordered integer, and its key is the level and then the id, so that keys order tokens by rank.
#pragma once

#include <softly/detail/weight.hpp>

#include "cuda/sampling/collectives.cuh"

namespace softly::cuda::sampling {

using core::Role;
using core::SampleProblem;
using detail::kLeastKey;
using detail::RankKey;

/// Four adjacent tokens' z.
using Quad = Values<float, 4>;

constexpr float kMinusInfinity = -kInfinity<float>;

template <int N>
SOFTLY_DEVICE Values<float, N> no_tokens() {
  return generate<N>([](int) { return kMinusInfinity; });
}

/// What the first pass is to find beside the maxima.
struct Questions {
  bool bottom;        // of staged tokens
  float temperature;  // at which streamed tokens estimate their weight, or 0
};

/// What one thread finds in the first pass.
struct Survey {
  Quad tops;     // the maxima of its four groups, or NaN
  float bottom;  // the least finite z
};

/// The least key of a level.
SOFTLY_DEVICE RankKey bottom_of(uint32_t level) { return RankKey{level} << detail::kIdBits; }

/// From `low` to `high`, both included.
struct Levels {
  uint32_t low;
  uint32_t high;
};

// A set says whether it `has` a token, and more cheaply whether it `may_have` one of a quad. A pass may leave
// out those below its floor().

/// The tokens whose key is `least` or more. `least` is at least kLeastKey, which keeps the -inf of padding
/// out.
class From {
 public:
  SOFTLY_DEVICE explicit From(RankKey least) : z_(detail::logit_in(least)), id_(detail::id_in(least)) {}

  [[nodiscard]] SOFTLY_DEVICE bool has(float z, int id) const { return (z > z_) | ((z == z_) & (id <= id_)); }
  [[nodiscard]] SOFTLY_DEVICE bool may_have(const Quad& z) const { return fold<1>(z, Larger{})[0] >= z_; }
  [[nodiscard]] SOFTLY_DEVICE float floor() const { return z_; }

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
  uint32_t lowest;  // of the bins' levels

  [[nodiscard]] SOFTLY_DEVICE bool has(float z, int /*id*/) const { return bins.of(z) == bin; }
  [[nodiscard]] SOFTLY_DEVICE float floor() const { return detail::logit_at(lowest); }
  [[nodiscard]] SOFTLY_DEVICE bool may_have(const Quad& z) const {
    return fold<1>(generate<4>([&](int i) { return has(z[i], 0); }),
                   [](bool a, bool b) { return a || b; })[0];
  }
};

/// Calls `body(i)` for each item i whose z `passes(z, i)`, in a loop.
template <int N, class Test, class Body>
SOFTLY_DEVICE void each_passing(const Values<float, N>& z, Test passes, Body body) {
  uint32_t found = 0;
  unrolled<N>([&](int i) { found |= passes(z[i], i) ? 1U << i : 0; });
#pragma unroll 1
  for (; found != 0; found &= found - 1) body(__ffs(int(found)) - 1);
}

// A measure gives a token's amount from its z: what it adds to a sum. It gives 0 for -inf, and below its
// floor().

struct Count {
  SOFTLY_DEVICE uint64_t operator()(float z) const { return z > kMinusInfinity ? 1 : 0; }
  static SOFTLY_DEVICE float floor() { return kMinusInfinity; }
};

/// Counts the tokens of one level.
struct Ties {
  float level;

  SOFTLY_DEVICE uint64_t operator()(float z) const { return z == level ? 1 : 0; }
  [[nodiscard]] SOFTLY_DEVICE float floor() const { return level; }
};

struct Weight {
  detail::Weigher weigher;
  float weightless;  // 29 temperatures below the maximum, where a weight is under 2^-1.8

  SOFTLY_DEVICE Weight(float max, float temperature) : weigher(max, temperature) {
    weightless =
        __fmaf_rd(temperature, -29, max);  // NOLINT(*-prefer-member-initializer): the host sees those
  }

  SOFTLY_DEVICE uint64_t operator()(float z) const { return weigher.weight(z); }
  [[nodiscard]] SOFTLY_DEVICE float floor() const { return weightless; }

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

/// Each token's share of the kept weight, which is exactly its chance of being drawn.
class Chances {
 public:
  /// A greedy row has a `total` of 0.
  SOFTLY_DEVICE Chances(float max, float temperature, RankKey least_kept, uint64_t total)
      : weigher_(max, temperature), kept_(least_kept), unit_(total == 0 ? 0 : detail::chance_of_one(total)) {}

  SOFTLY_DEVICE float operator()(float z, int id) const {
    const float weighed = truncf(weigher_.unrounded<detail::ScalarMath>(z)) * unit_;
    return !kept_.has(z, id) ? 0 : unit_ == 0 ? 1 : weighed;
  }

 private:
  detail::Weigher weigher_;
  From kept_;
  float unit_;
};

}  // namespace softly::cuda::sampling
