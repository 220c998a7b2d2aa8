// A planned call on segments. A vector holds a few adjacent heads, a lane set, of one or more items. So the
// order of a segment's additions follows from its length and the number of heads.
#pragma once

#include "core/segments/problem.hpp"
#include "cpu/runtime/threads.hpp"

namespace softly::cpu {

struct SegmentJob {
  /// All threads share a segment with more than this many elements in a lane set.
  static constexpr int64_t kHugeElements = 1 << 17;

  const core::SegmentProblem& problem;
  Workers workers;
  int vector_heads;  // in a lane set; a power of two
  int64_t lane_sets;

  // A task is one lane set of a range of segments. Without their huge segments, ranges are about equal work.
  const int64_t* range_starts;
  int64_t ranges;
  const int64_t* huge;
  int64_t huge_count;
};

}  // namespace softly::cpu
