// The work on one block of a row's z, other than measuring it.
#pragma once

#include "cpu/sampling/measures.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// The maximum of a block's numbers. Turns a lane of `canary` to NaN if, and only if, the block has a NaN.
SOFTLY_INLINE float block_max(const float* z, Floats& canary) {
  using Four = Bundle<float, 4>;
  Four max = Four::of([](int) { return splat(kMinusInfinity); });
  Four squares = Four::of([](int) { return splat(1.0F); });  // no infinities can cancel among these
#pragma GCC unroll 4
  for (int i = 0; i < kBlock; i += 4 * kWidth) {
    const Four v = Four::of([&](int k) { return load(z + i + k * kWidth, Whole{}); });
    max = Four::of([&](int k) { return larger(v.at[k], max.at[k]); });
    squares = Four::of([&](int k) { return multiply_add(v.at[k], v.at[k], squares.at[k]); });
  }
  canary += (squares.at[0] + squares.at[1]) + (squares.at[2] + squares.at[3]);
  return fold(larger(larger(max.at[0], max.at[1]), larger(max.at[2], max.at[3])), Larger{})[0];
}

/// The tokens from some key up, as a least z for each block. Tokens that tie with the key pass up to its id,
/// so only the block with that id needs more than one comparison.
class Bar {
 public:
  explicit Bar(RankKey key)
      : tie_(detail::logit_in(key)),
        above_(detail::logit_at(detail::level_in(key) + 1)),
        id_(detail::id_in(key)) {}

  /// No token under this passes.
  [[nodiscard]] float least(int32_t block) const { return block * kBlock <= id_ ? tie_ : above_; }

  /// Every token from this up passes.
  [[nodiscard]] float sure(int32_t block) const { return (block + 1) * kBlock - 1 <= id_ ? tie_ : above_; }

  [[nodiscard]] bool splits(int32_t block) const { return block == id_ / kBlock; }

  /// Copies a block, with -inf for the tokens that do not pass.
  void filter(int32_t block, const float* z, float* to) const {
    const float bar = least(block);
    for (int i = 0; i < kBlock; i += kWidth) {
      const Floats v = load(z + i, Whole{});
      store(to + i, Whole{}, v >= bar ? v : splat(kMinusInfinity));
    }
    if (!splits(block)) return;
    for (int i = id_ % kBlock + 1; i < kBlock; ++i) {
      if (to[i] == tie_) to[i] = kMinusInfinity;
    }
  }

  /// The amount of a block's tokens that pass.
  template <class Measure>
  [[nodiscard]] uint64_t measure(const Measure& measure, int32_t block, const float* z) const {
    alignas(tuning::kCacheLine) float passing[kBlock];
    if (splits(block)) filter(block, z, passing);
    return measure.of_block(splits(block) ? passing : z, least(block));
  }

 private:
  float tie_;
  float above_;  // NaN above +inf, which nothing is at least
  int32_t id_;
};

/// A range of keys, with the bars at its two ends.
struct Bracket {
  Range range;
  Bar low{range.low};
  Bar past{range.high + 1};

  /// Adds a block's tokens in the range to a list that has room for a whole block.
  void list(int32_t block, const float* z, Candidates& candidates) const {
    const Floats least = splat(low.least(block));
    const Floats beyond = splat(past.sure(block));
    const Range wanted = range;
    Candidates list = candidates;  // a copy that no store can change
    for (int first = 0; first < kBlock; first += 64) {
      uint64_t found = 0;
#pragma GCC unroll 16
      for (int i = 0; i < 64; i += kWidth) {
        found |= uint64_t{lanes_between(load(z + first + i, Whole{}), least, beyond)} << i;
      }
      for (; found != 0; found &= found - 1) {
        const int i = first + __builtin_ctzll(found);
        list.offer(z[i], block * kBlock + i, wanted);
      }
    }
    candidates.size = list.size;
  }
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
