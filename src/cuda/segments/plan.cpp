#include "cuda/segments/plan.hpp"

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "cuda/rows/planner.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;

// A warp merges a piece's chunks one after another, and the error bound allows 16 such merges.
constexpr int kMostAcross = 16;
constexpr int kShortestPiece = 512;
constexpr int kPieceElements = 2048;

/// A warp looks at more than one segment only if that leaves so many warps, which is several waves of a large
/// GPU.
constexpr int kEnoughWarps = 1 << 15;

/// The offsets in a sector of memory. A warp looks at them together only if it has several such batches.
constexpr int kSectorOffsets = 4;

/// An item of more heads fills whole lines of memory wherever it lies.
constexpr int kMostHeadsByIndex = 8;

/// So few items lie in the cache, where scattered writes cost nothing more.
constexpr int64_t kFewItems = 4096;

/// With more segments than items, most of the table would go unread.
bool writes_by_index(const core::SegmentProblem& problem) {
  const core::Segments& segments = problem.segments;
  const bool may_scatter = segments.order.given() || !segments.offsets.given();
  return segments.index.given() && may_scatter && problem.heads <= kMostHeadsByIndex &&
         segments.items > kFewItems && segments.count > 0 && segments.count <= segments.items;
}

}  // namespace

SegmentPlan plan_segments(const core::SegmentProblem& problem) {
  const core::Segments& segments = problem.segments;
  const int across = int(std::bit_ceil(uint64_t(std::clamp<int64_t>(problem.heads, 1, kMostAcross))));
  const int64_t head_groups = ceil_div<int64_t>(problem.heads, across);
  const int piece_length = std::max(kShortestPiece, kPieceElements / across);
  const int64_t whole_pieces = segments.items > piece_length ? segments.items / piece_length : 0;
  if (std::max(head_groups, whole_pieces) >= INT32_MAX / kWarp) {
    core::fail(SOFTLY_BAD_VALUE, "x has ", segments.items, " items of ", problem.heads,
               " heads, which is more than a launch takes");
  }
  const int64_t long_warps =
      std::max(ceil_div<int64_t>(segments.count, kWarp),
               std::min(segments.count, ceil_div<int64_t>(kEnoughWarps, std::max<int64_t>(head_groups, 1))));
  const int64_t most_pieces = head_groups * (whole_pieces + std::min(segments.count, whole_pieces));
  const size_t states_offset =
      round_up<size_t>(SegmentPlan::kPiecesOffset + most_pieces * sizeof(SegmentPiece), 16);
  const size_t state_bytes = 2 * size_t(work_size(problem.pass));  // the most, which holds an ending too
  const size_t endings_offset =
      most_pieces > 0 ? round_up<size_t>(states_offset + most_pieces * across * state_bytes, 16) : 0;
  const bool by_index = writes_by_index(problem);
  return {.segments = segments,
          .heads = problem.heads,
          .across = across,
          .head_groups = int(head_groups),
          .piece_length = piece_length,
          .long_warps = segments.items > SegmentPlan::kSlots ? long_warps : 0,
          .short_warps = std::max<int64_t>(ceil_div<int64_t>(segments.count, kWarp / across), 1),
          .adjacent_segments = segments.count >= long_warps * 4 * kSectorOffsets ? kSectorOffsets : 1,
          .writes_by_index = by_index,
          .sorts_values =
              by_index && !segments.offsets.given() && problem.heads == 1 && work_size(problem.pass) == 4,
          .most_pieces = most_pieces,
          .states_offset = states_offset,
          .endings_offset = endings_offset,
          .scratch_bytes =
              endings_offset + (by_index ? round_up<size_t>(problem.pass.rows * state_bytes, 16) : 0)};
}

}  // namespace softly::cuda
