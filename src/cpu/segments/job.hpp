// A planned call on segments. A vector holds `across` heads of one or more items, so the order of a segment's
// additions follows from its length and the heads.
#pragma once

#include "core/segments/problem.hpp"
#include "cpu/runtime/threads.hpp"

namespace softly::cpu {

struct SegmentJob {
  /// All threads share a segment with more than so many elements in a tile.
  static constexpr int64_t kHugeElements = 1 << 17;

  const core::SegmentProblem& problem;
  Workers workers;
  int vector_heads;  // the heads in a tile
  int64_t lane_sets;

  // A task is one tile of a run of segments. The runs have about equal work, without their huge segments.
  const int64_t* range_starts;
  int64_t ranges;
  const int64_t* huge;
  int64_t huge_count;
};

}  // namespace softly::cpu
