// The two measures by which the sampler adds tokens up. A token's amount is 1 for top_k and a rank, and its
// integer weight for top_p and the draw.
//
// A measure gives the passes:
//   of_piece(z, least)   the amount of a piece's tokens with z >= least
//   ignores(max)         whether a piece with this maximum amounts to nothing
//   prepare(candidates)  which readies a finished list for the two below, and for its own searches
//   of(candidates, i)    one listed token's amount
//   total(candidates)    that of them all
#pragma once

#include "cpu/sampling/candidates.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

struct Count {
  static uint64_t of_piece(const float* z, float least) {
    Ints count{};
#pragma GCC unroll 4
    for (int i = 0; i < kPieceLength; i += kWidth) count = load(z + i, Whole{}) >= least ? count + 1 : count;
    return sum_of_lanes(count);
  }

  static bool ignores(float /*max*/) { return false; }
  static void prepare(const Candidates& list) { list.close(); }
  static uint64_t of(const Candidates& /*list*/, int32_t /*i*/) { return 1; }
  static uint64_t total(const Candidates& list) { return list.size; }
};

/// The exact sum of up to a piece of weights, each rounded down. Only AVX-512 converts floats to 64-bit
/// integers, so a weight is added as two halves of 20 bits.
class WeightSum {
 public:
  SOFTLY_INLINE void add(Floats weights) {
    const Ints high = __builtin_convertvector(weights * 0x1p-20F, Ints);
    const Floats low =
        VectorMath::exact_product_plus(__builtin_convertvector(high, Floats), splat(-0x1p20F), weights);
    highs_ += high;
    lows_ += __builtin_convertvector(low, Ints);
  }

  [[nodiscard]] SOFTLY_INLINE uint64_t total() const {
    return (uint64_t(sum_of_lanes(highs_)) << 20) + sum_of_lanes(lows_);
  }

 private:
  static_assert(int64_t{kPieceLength} << 20 <= INT32_MAX);
  Ints highs_{};
  Ints lows_{};
};

struct Weight {
  detail::Weigher weigher;

  [[nodiscard, gnu::flatten]] uint64_t of_piece(const float* z, float least) const {
    WeightSum sum;
    for (int i = 0; i < kPieceLength; i += Four::kTokens) {
      const Four weights = weigher.unrounded<FourMath>(load_four(z + i));
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k)
        sum.add(load(z + i + k * kWidth, Whole{}) >= least ? weights.at[k] : Floats{});
    }
    return sum.total();
  }

  [[nodiscard]] bool ignores(float max) const { return weigher.is_weightless(max); }

  void prepare(const Candidates& list) const {
    list.close();
    weigh(weigher, list.z, list.weights, list.size);
  }

  static uint64_t of(const Candidates& list, int32_t i) { return int64_t(list.weights[i]); }

  static uint64_t total(const Candidates& list) {
    uint64_t total = 0;
    for (int32_t first = 0; first < list.size; first += kPieceLength) {
      WeightSum sum;
      for (int32_t i = first; i < smaller(first + kPieceLength, list.size); i += kWidth)
        sum.add(load(list.weights + i, Whole{}));
      total += sum.total();
    }
    return total;
  }
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
