// What a kernel is told about the launch of a RowPlan: its phase, and how its blocks divide the rows.
#pragma once

#include <utility>

#include "core/error.hpp"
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
  // Phase::reduce writes states here, [row][piece or part]. Phase::finish reads each row's whole state, which
  // has taken the place of its first state in the last level of the merge.
  void* scratch;
  int states_per_row;
  WideDivisor<uint32_t> by_groups;
  WideDivisor<uint32_t> by_count;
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

/// A family has no kernels for a strategy that its planner never chooses.
template <class Shape>
void launch(const Shape& /*shape*/, const Launch& /*call*/) {
  core::fail(SOFTLY_FAILURE, "the plan has a strategy that its family lacks");
}

/// Enqueues all the launches of a plan, by the functions launch(shape, call) and launch_merges(call) of the
/// call's family. `scratch` has plan.scratch_bytes.
template <class FamilyLaunch>
void launch_plan(FamilyLaunch& call, bool has_states, bool reduces, void* scratch) {
  const RowPlan& plan = call.plan;
  check_blocks(call.extents.rows, call.extents.length, plan.groups * plan.pieces);
  const Phase first = has_states ? Phase::finish : plan.split ? Phase::reduce : Phase::whole;
  const int states = int(plan.pieces) * plan.states_per_piece;
  call.pieces = {first, int(plan.groups), int(plan.pieces), scratch, states, {}, {}};
  if (plan.groups > 1 && plan.pieces > 1) call.pieces.by_groups = WideDivisor<uint32_t>(plan.groups);
  if (plan.pieces > 1) call.pieces.by_count = WideDivisor<uint32_t>(plan.pieces);
  const auto launch_shape = [&](const auto& shape) { launch(shape, std::as_const(call)); };
  std::visit(launch_shape, plan.strategy);
  if (first != Phase::reduce) return;
  launch_merges(call);
  if (!reduces) std::visit(launch_shape, plan.strategy);
}

}  // namespace softly::cuda
