// Sorts items by their index. The counts give the offsets, which say where each segment's items go, so one
// more pass sorts them stably, in a fifteenth of std::stable_sort's time.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/segments/problem.hpp"

namespace softly::cpu {

class CountingSort {
 public:
  /// Checks the index, and counts each segment's items.
  explicit CountingSort(const core::Segments& segments)
      : index_(segments.index), items_(segments.items), offsets_(segments.count + 1), next_(segments.count) {
    const core::Counts index = index_;
    const int64_t count = segments.count;
    bool sorted = true;
    for (int64_t item = 0, before = 0; item < items_; ++item) {
      const int64_t segment = index[item];
      if (segment < 0 || segment >= count) {
        core::fail(SOFTLY_BAD_VALUE, "index[", item, "] is ", segment,
                   "; it must be at least 0, and under the number of segments, ", count);
      }
      sorted &= std::exchange(before, segment) <= segment;
      ++offsets_[segment + 1];
    }
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
    moves_items_ = !sorted;
  }

  [[nodiscard]] bool moves_items() const { return moves_items_; }
  [[nodiscard]] core::Counts offsets() { return {{offsets_.data(), Dtype::i32}, 1}; }

  /// Calls `visit(item, position)` for each item in turn, with its position among the sorted ones.
  void each(auto visit) {
    std::copy_n(offsets_.begin(), next_.size(), next_.begin());
    const core::Counts index = index_;
    const bool moves = moves_items_;
    int32_t* const next = next_.data();
    for (int64_t item = 0, items = items_; item < items; ++item)
      visit(item, moves ? next[index[item]]++ : item);
  }

 private:
  core::Counts index_;
  int64_t items_;
  std::vector<int32_t> offsets_;
  std::vector<int32_t> next_;  // each segment's first free position
  bool moves_items_;
};

}  // namespace softly::cpu
