// What a kernel is told about the launch of a RowPlan: its phase, and how its blocks divide the rows.
#pragma once

#include "cuda/rows/plan.hpp"
#include "cuda/runtime/launch.hpp"

namespace softly::cuda {

/// A row that fits the chip takes one launch, the `whole`. A split row is read twice: `reduce` finds its
/// pieces' states, and after those are merged, `finish` writes the results.
enum class Phase : uint8_t { whole, reduce, finish };

/// One launch's view of the rows' pieces.
struct Pieces {
  Phase phase;
  int groups;
  int count;  // pieces in a row, a block each
  // Phase::reduce writes states here, [row][piece]. Phase::finish reads each row's ending, which has taken
  // the place of its first state in the last level of the merge.
  void* scratch;
  int states_per_row;
};

struct Launch : Queue {
  const RowPlan& plan;
  Pieces pieces;
};

/// The grid that the plan gives this launch.
inline Grid grid_of(const Launch& call) {
  const RowPlan& plan = call.plan;
  return {plan.groups * call.pieces.count, plan.threads, plan.shared_bytes,
          plan.split ? 1 : call.pieces.count};
}

}  // namespace softly::cuda
