// Pairwise summation of a row's pieces: their states merge as a binary tree, while they arrive one by one.
#pragma once

#include "cpu/simd/types.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// A binary counter whose set bits are states: levels[k] stands for 2^k pieces. Errors thus grow with the
/// logarithm of the row's length. Any 2^k pieces that start at a multiple of 2^k form a subtree, so threads
/// may reduce such parts, and a second tree merge them, with the very bits that one thread would get.
template <class Op>
struct MergeTree {
  using State = typename Op::State;

  State* levels;  // one for each bit of the number of pieces

  /// Pieces come in order, and `index` counts those before this one.
  SOFTLY_INLINE void add(const Op& op, int64_t index, State state) const {
    int level = 0;
    for (; (index >> level & 1) != 0; ++level) state = op.merge(levels[level], state);
    levels[level] = state;
  }

  /// The state of all the `count` pieces added, which is at least one.
  [[nodiscard]] SOFTLY_INLINE State total(const Op& op, int64_t count) const {
    State state = levels[__builtin_ctzll(count)];
    while ((count &= count - 1) != 0) state = op.merge(levels[__builtin_ctzll(count)], state);
    return state;
  }
};

}  // namespace softly::cpu::SOFTLY_ISA
