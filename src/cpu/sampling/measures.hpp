// What tokens amount to: 1 each for top_k and a rank, or their weights for top_p and the draw.
//
// A measure gives the passes:
//   of_block(z, least)   the amount of a block's tokens with z >= least
//   ignores(max)         whether a block with this maximum amounts to nothing
//   prepare(candidates)  which fits a list's values to of()
//   of(value)            one listed token's amount
#pragma once

#include "cpu/sampling/candidates.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

using tuning::sampling::kBlock;

struct Count {
  static uint64_t of_block(const float* z, float least) {
    Ints count{};
#pragma GCC unroll 4
    for (int i = 0; i < kBlock; i += kWidth) count = load(z + i, Whole{}) >= least ? count + 1 : count;
    return sum_of_lanes(count);
  }

  static bool ignores(float /*max*/) { return false; }
  static void prepare(const Candidates& /*candidates*/) {}
  static uint64_t of(float /*value*/) { return 1; }
};

struct Weight {
  detail::Weigher weigher;

  /// Only AVX-512 converts floats to 64-bit integers, so each weight is added as two exact halves of 20 bits.
  [[nodiscard]] uint64_t of_block(const float* z, float least) const {
    static_assert(int64_t{kBlock} << 20 <= INT32_MAX);
    Ints highs{};
    Ints lows{};
#pragma GCC unroll 2
    for (int i = 0; i < kBlock; i += kWidth) {
      const Floats v = load(z + i, Whole{});
      const Floats weight = v >= least ? weigher.unrounded<VectorMath>(v) : Floats{};
      const Ints high = __builtin_convertvector(weight * 0x1p-20F, Ints);
      const Floats low = multiply_add(__builtin_convertvector(high, Floats), splat(-0x1p20F), weight);
      highs += high;
      lows += __builtin_convertvector(low, Ints);
    }
    return (uint64_t(sum_of_lanes(highs)) << 20) + sum_of_lanes(lows);
  }

  [[nodiscard]] bool ignores(float max) const { return weigher.unrounded<VectorMath>(splat(max))[0] < 1; }
  void prepare(const Candidates& candidates) const { candidates.weigh(weigher); }
  static uint64_t of(float value) { return int64_t(value); }
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
