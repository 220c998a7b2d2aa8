// A group of a loss's rows, and their ids.
#pragma once

#include "cpu/losses/job.hpp"
#include "cpu/rows/group.hpp"
#include "cpu/runtime/counts.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

using namespace core::loss;

template <class W>
using Group = RowGroup<W, LossJob>;

/// One of the ids of each row in a group.
template <class W>
struct Ids {
  Numbers<W> counted;  // 1, or 0 where it is ignored
  Numbers<W> held;     // 1 where it is counted and among the shard's classes, and else 0
  alignas(kCacheLine) int64_t positions[kGroupRows] = {};  // from the shard's start, or kIgnored

  static constexpr int64_t kIgnored = INT64_MIN;

  [[gnu::noinline]] void read(const Group<W>& group, int64_t item) {
    const LossProblem& problem = group.job().problem;
    const int64_t ignored = problem.ignore_index;
    const uint64_t start = problem.vocab_start;
    const int64_t classes = problem.classes;
    with_counts(problem.array[kIds], [&](const auto* ids) { group.copy_item(kIds, item, ids, positions); });
    group.by_lanes([&](int64_t first) {
      for (int lane = 0; lane < kLanes<W>; ++lane) {  // a fixed count, so that the compiler makes it vectors
        const int64_t r = first + lane;
        counted.at[r] = positions[r] != ignored ? 1 : 0;
        positions[r] = positions[r] != ignored ? int64_t(positions[r] - start) : kIgnored;
        held.at[r] = among(r, 0, classes) ? 1 : 0;
      }
    });
  }

  /// Sets each row's place among a tile's classes, or -1.
  SOFTLY_INLINE void place_in(const Tile tile, Numbers<W>& __restrict places) const {
    for (int64_t first = tile.row; first < tile.row + tile.rows; first += kLanes<W>) {
      for (int lane = 0; lane < kLanes<W>; ++lane) {
        const int64_t r = first + lane;
        const int32_t outside = among(r, tile.first, tile.count) ? 0 : -1;
        places.at[r] = W(int32_t(uint64_t(positions[r]) - tile.first) | outside);
      }
    }
  }

  /// Whether row `r`'s is one of the `count` classes from position `first` on.
  [[nodiscard]] SOFTLY_INLINE bool among(int64_t r, int64_t first, int64_t count) const {
    return uint64_t(positions[r]) - uint64_t(first) < uint64_t(count);
  }
};

}  // namespace softly::cpu::SOFTLY_ISA::losses
