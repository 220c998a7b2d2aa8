// Merges the states that the pieces of split rows have left in scratch memory. The tree is fixed, so the bits
// do not depend on timing, and each of its levels is one launch.
#pragma once

#include "cuda/rows/lanes.cuh"
#include "cuda/rows/launch.hpp"

namespace softly::cuda {

/// Their states must fit the 48 KB of static shared memory.
template <class Op>
constexpr int kMergeThreads = sizeof(typename Op::State) <= 48 ? 128 : 64;
static_assert(kMostBlocks <= INT_MAX - RowPlan::kFanIn, "the pieces are rounded up to whole merges");

/// One level, from `from_count` states a row to `to_count`. Each warp merges up to RowPlan::kFanIn of them.
/// The last level writes the results if each row has only a few, and otherwise the row's state in place of
/// its first.
template <class Op>
__global__ void merge_piece_states(const __grid_constant__ Op op, typename Op::State* from, int from_count,
                                   int to_count) {
  using State = typename Op::State;
  __shared__ State fetched[kMergeThreads<Op> / kWarp][RowPlan::kFanIn];
  const Team team{kWarp};
  const int64_t warp = int64_t(blockIdx.x) * (kMergeThreads<Op> / kWarp) + threadIdx.x / kWarp;
  const int64_t index = warp / to_count;
  if (index >= op.problem.rows) return;
  const int first = int(warp - index * to_count) * RowPlan::kFanIn;
  const int count = min(RowPlan::kFanIn, from_count - first);

  // A lane starts all its loads at once. It later reads only what it has fetched itself, so no barrier
  // follows.
  State* const states = fetched[threadIdx.x / kWarp];
  unrolled<RowPlan::kFanIn / kWarp>([&](int turn) {
    const int i = turn * kWarp + team.rank();
    states[i] = from[index * from_count + first + min(i, count - 1)];
  });
  typename Op::Row row(op, index);
  const State merged = row.merge(team, count, [&](int i) { return states[i]; });
  if (team.rank() != 0) return;
  if (to_count > 1) {
    from[op.problem.rows * from_count + warp] = merged;
  } else if (op.reduces) {
    row.write_reduction(merged);
  } else {
    from[index * from_count] = merged;
  }
}

/// Enqueues every level, and readies `call.pieces` for Phase::finish.
template <class Op>
void launch_merges(const Op& op, Launch& call) {
  Pieces& pieces = call.pieces;
  for (;;) {
    auto* const level = static_cast<typename Op::State*>(pieces.scratch);
    const int merged = core::ceil_div(pieces.states_per_row, RowPlan::kFanIn);
    const int64_t blocks = core::ceil_div<int64_t>(call.extents.rows * merged, kMergeThreads<Op> / kWarp);
    enqueue(merge_piece_states<Op>, {blocks, kMergeThreads<Op>}, call, op, level, pieces.states_per_row,
            merged);
    if (merged == 1) break;
    pieces.scratch = level + call.extents.rows * pieces.states_per_row;
    pieces.states_per_row = merged;
  }
  pieces.phase = Phase::finish;
}

}  // namespace softly::cuda
