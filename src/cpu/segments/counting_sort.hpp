// Sorts items by their index. The counts give the offsets, which say where each segment's items go, so one
// more pass sorts them stably, in a fifteenth of std::stable_sort's time.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>

#include "core/error.hpp"
#include "core/segments/problem.hpp"
#include "cpu/runtime/counts.hpp"
#include "cpu/segments/memory.hpp"

namespace softly::cpu {

class CountingSort {
 public:
  static SegmentMemory::Bytes bytes_for(const core::Segments& segments) {
    SegmentMemory::Bytes bytes{};
    bytes[SegmentMemory::kOffsets] = bytes[SegmentMemory::kNextPlaces] =
        (segments.count + 1) * int64_t{sizeof(int32_t)};
    return bytes;
  }

  /// Checks the index, and counts each segment's items.
  CountingSort(const core::Segments& segments, const SegmentMemory& memory)
      : index_(segments.index),
        items_(segments.items),
        offsets_(memory.list<int32_t>(SegmentMemory::kOffsets), segments.count + 1),
        next_(memory.list<int32_t>(SegmentMemory::kNextPlaces), segments.count) {
    std::ranges::fill(offsets_, 0);
    int32_t* const counts = offsets_.data() + 1;
    moves_items_ = with_counts(index_.array, [counts, items = items_, step = index_.stride,
                                              count = segments.count](const auto* index) {
      bool moves = false;
      for (int64_t item = 0, before = 0; item < items; ++item) {
        const int64_t segment = index[item * step];
        if (uint64_t(segment) >= uint64_t(count)) refuse(item, segment, count);
        moves |= std::exchange(before, segment) > segment;
        ++counts[segment];
      }
      return moves;
    });
    std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
  }

  [[nodiscard]] bool moves_items() const { return moves_items_; }
  [[nodiscard]] core::Counts offsets() { return {{offsets_.data(), Dtype::i32}, 1}; }

  /// Calls `visit(item, position)` for each item in turn, with its position among the sorted ones. A
  /// position's entry in `sorted` is prefetched, since the items reach them all over.
  template <class Entry>
  void each(const Entry* sorted, auto visit) {
    constexpr int kAhead = 32;
    if (!moves_items_) {
      for (int64_t item = 0; item < items_; ++item) visit(item, item);
      return;
    }
    std::copy_n(offsets_.begin(), next_.size(), next_.begin());
    with_counts(index_.array, [&, next = next_.data(), items = items_, step = index_.stride](auto* index) {
      std::array<int32_t, kAhead> positions{};
      for (int64_t item = 0; item < items + kAhead; ++item) {
        int32_t& position = positions[uint64_t(item) % kAhead];
        if (item >= kAhead) visit(item - kAhead, position);
        if (item >= items) continue;
        position = next[index[item * step]]++;
        if (sorted) __builtin_prefetch(sorted + position);
      }
    });
  }

 private:
  [[noreturn]] static void refuse(int64_t item, int64_t segment, int64_t count) {
    core::fail(SOFTLY_BAD_VALUE, "index[", item, "] is ", segment,
               "; it must be at least 0, and under the number of segments, ", count);
  }

  core::Counts index_;
  int64_t items_;
  std::span<int32_t> offsets_;
  std::span<int32_t> next_;  // each segment's first free position
  bool moves_items_;
};

}  // namespace softly::cpu
