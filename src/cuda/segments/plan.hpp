// How segments are shared among warps. Each head of a segment is a row, and the order of its additions
// follows from the segment's length and the number of heads.
//
//   up to kSlots items     a lane takes one head of it
//   up to a piece          a warp takes a group of `across` heads, with lanes along the items too
//   longer                 a warp takes a group of heads of one piece
//
// The host does not know the lengths, so the first launch lists the pieces, a second merges their states, and
// a third writes their results.
//
// Items that come by an index are sorted first. If they have few heads, those launches only leave each row's
// ending in a table, and a last one writes the results in the items' own order.
#pragma once

#include "core/segments/problem.hpp"
#include "cuda/runtime/limits.hpp"

namespace softly::cuda {

struct SegmentPiece {
  int64_t segment;
  int64_t first;  // position
  int head_group;
  int index;     // in its segment, whose pieces are adjacent in the list
  int siblings;  // the segment's pieces; 0 if the list had no room for them, which only bad offsets cause
  int count;
  unsigned arrivals;  // at a node of the merge's tree
};

struct SegmentPlan {
  static constexpr int kThreads = 128;
  static constexpr int kSlots = 16;  // the values that a lane holds at once

  core::Segments segments;
  int64_t heads;
  int across;  // the heads in a group
  int head_groups;
  int piece_length;

  // The warps of the first launch, for each group of heads. Some take the segments of over kSlots items, and
  // the others the short ones.
  int64_t long_warps;
  int64_t short_warps;
  int adjacent_segments;  // how many of those that a long warp looks at are adjacent

  bool writes_by_index;  // from a table of endings
  bool sorts_values;     // the sort moves the values themselves, so nothing is gathered

  // Scratch memory holds the number of pieces, the pieces, a state for each head of each, and the table of
  // endings. What a sort needs comes after these bytes.
  int64_t most_pieces;
  size_t states_offset;
  size_t endings_offset;
  size_t scratch_bytes;
  static constexpr size_t kPiecesOffset = 16;
};

SegmentPlan plan_segments(const core::SegmentProblem& problem);

}  // namespace softly::cuda
