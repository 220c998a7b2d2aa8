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
  Numbers<W> counted;                  // 1, or 0 where it is ignored
  int64_t positions[kGroupRows] = {};  // counted from the shard's start; kIgnored where it is ignored

  static constexpr int64_t kIgnored = INT64_MIN;

  [[gnu::noinline]] void read(const Group<W>& group, int64_t item) {
    const LossProblem& problem = group.job().problem;
    const core::Array array = problem.array[kIds];
    const int64_t ignored = problem.ignore_index;
    const int64_t start = problem.vocab_start;
    with_counts(array, [&](const auto* ids) {
      group.for_each_row(kIds, item, [&](int64_t r, int64_t offset) { positions[r] = ids[offset]; });
    });
    for (int64_t r = 0, rows = group.rows(); r < rows; ++r) {
      counted.at[r] = positions[r] != ignored ? 1 : 0;
      positions[r] = positions[r] != ignored ? positions[r] - start : kIgnored;
    }
  }

  /// Whether row `r`'s is one of the `count` classes from position `first` on.
  [[nodiscard]] SOFTLY_INLINE bool among(int64_t r, int64_t first, int64_t count) const {
    return uint64_t(positions[r]) - uint64_t(first) < uint64_t(count);
  }
};

}  // namespace softly::cpu::SOFTLY_ISA::losses
