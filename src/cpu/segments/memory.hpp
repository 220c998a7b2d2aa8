// The scratch memory of a call on segments: lists whose most entries follow from the shapes alone.
#pragma once

#include <array>
#include <numeric>

#include "core/problem.hpp"
#include "cpu/runtime/scratch.hpp"

namespace softly::cpu {

class SegmentMemory {
 public:
  enum List : uint8_t {
    kRangeStarts,
    kHugeSegments,
    kSeenItems,   // a bit for each
    kOffsets,     // of a sort
    kNextPlaces,  // likewise
    kSorted,      // one head's values and their partners, or else the items' numbers
    kLists
  };
  using Bytes = std::array<int64_t, kLists>;

  static size_t size_for(const Bytes& bytes) { return Scratch::size_for(start_of(kLists, bytes)); }

  SegmentMemory(const Bytes& bytes, const softly_target& target)
      : bytes_(bytes), scratch_(start_of(kLists, bytes), target) {}

  template <class Entry>
  [[nodiscard]] Entry* list(List which) const {
    return reinterpret_cast<Entry*>(scratch_.data() + start_of(which, bytes_));
  }

 private:
  static size_t start_of(List which, const Bytes& bytes) {
    return std::transform_reduce(bytes.begin(), bytes.begin() + which, int64_t{0}, std::plus(),
                                 [](int64_t size) { return core::round_up<int64_t>(size, kCacheLine); });
  }

  Bytes bytes_;
  Scratch scratch_;
};

}  // namespace softly::cpu
