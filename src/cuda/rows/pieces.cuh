// Which piece of which rows a block has, and how the pieces of a split row reach their states in scratch
// memory.
#pragma once

#include "cuda/rows/lanes.cuh"
#include "cuda/rows/launch.hpp"

namespace softly::cuda {

/// A block's place in the grid. A group is the rows that one block takes side by side. A kernel picks the
/// numbering that makes neighbouring blocks neighbours in memory. A cluster needs pieces_first().
struct BlockPlace {
  int group;
  int piece;

  static SOFTLY_DEVICE BlockPlace pieces_first(const Pieces& pieces) {
    const unsigned group = pieces.count == 1 ? index(pieces) : pieces.by_count.divide(index(pieces));
    return {int(group), int(index(pieces) - group * pieces.count)};
  }

  static SOFTLY_DEVICE BlockPlace groups_first(const Pieces& pieces) {
    const unsigned piece = pieces.groups == 1 ? index(pieces) : pieces.by_groups.divide(index(pieces));
    return {int(index(pieces) - piece * pieces.groups), int(piece)};
  }

 private:
  /// The second reading of split rows goes backwards, so it starts with what the first left in the L2 cache.
  static SOFTLY_DEVICE unsigned index(const Pieces& pieces) {
    return pieces.phase == Phase::finish ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  }
};

/// Ends Phase::reduce for one piece or part of a row.
template <class State>
SOFTLY_DEVICE void leave_state(const Pieces& pieces, int64_t row, int which, const State& state) {
  static_cast<State*>(pieces.scratch)[row * pieces.states_per_row + which] = state;
}

/// In Phase::finish, the state that the merge has left for a row.
template <class State>
SOFTLY_DEVICE State merged_state(const Pieces& pieces, int64_t row) {
  return static_cast<const State*>(pieces.scratch)[row * pieces.states_per_row];
}

}  // namespace softly::cuda
