// Counts a loss's ids before anything is written.
#pragma once

#include "cpu/losses/group.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

/// Adds `count` ids that lie `step` apart.
template <class Id>
SOFTLY_INLINE void add_run(Census& census, const LossProblem& problem, const Id* ids, int64_t count,
                           int64_t step) {
  const int64_t ignored = problem.ignore_index;
  const uint64_t size = problem.vocab_size;
  int64_t counted = 0;
  int64_t bad = 0;
  const auto add = [&](int64_t id) {
    counted += int64_t{id != ignored};
    bad += int64_t{id != ignored} & int64_t{uint64_t(id) >= size};
  };
  int64_t first = 0;
  for (; step == 1 && first + kGroupRows <= count; first += kGroupRows) {
    for (int64_t i = 0; i < kGroupRows; ++i) add(ids[first + i]);  // a fixed count, which becomes vectors
  }
  for (; first < count; ++first) add(ids[first * step]);
  census.counted += counted;
  census.bad += bad;
}

inline Census take_census(const LossProblem& problem) {
  return with_counts(problem.array[kIds], [&](const auto* all) {
    const auto& rows = problem.dims[1];
    Census census{};
    for (int64_t table = 0; table * rows.extent < problem.rows; ++table) {
      const auto* const ids = all + problem.table_offset(kIds, table);
      if (problem.ids == 1) add_run(census, problem, ids, rows.extent, rows.stride[kIds]);
      for (int64_t row = 0; problem.ids > 1 && row < rows.extent; ++row)
        add_run(census, problem, ids + row * rows.stride[kIds], problem.ids, problem.step[kIds]);
    }
    return census;
  });
}

}  // namespace softly::cpu::SOFTLY_ISA::losses
