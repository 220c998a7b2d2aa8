// Merges the summaries of a row's pieces as a binary tree, while they arrive one by one.
#pragma once

#include "cpu/simd/types.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// A binary counter whose set bits are summaries: levels[k] stands for 2^k pieces. Errors thus grow with the
/// logarithm of the row's length. And a run of 2^k pieces that starts at a multiple of 2^k is a subtree, so
/// threads may sum up such runs, of any size, and another cascade merge them into the very same bits.
template <class Op>
struct MergeTree {
  using State = typename Op::State;

  State* levels;  // one for each bit of the number of pieces

  SOFTLY_INLINE void add(const Op& op, int64_t index, State state) const {
    int level = 0;
    for (; (index >> level & 1) != 0; ++level) state = op.merge(levels[level], state);
    levels[level] = state;
  }

  /// The summary of the `count` pieces added, which is at least one.
  [[nodiscard]] SOFTLY_INLINE State total(const Op& op, int64_t count) const {
    State state = levels[__builtin_ctzll(count)];
    while ((count &= count - 1) != 0) state = op.merge(levels[__builtin_ctzll(count)], state);
    return state;
  }
};

}  // namespace softly::cpu::SOFTLY_ISA
