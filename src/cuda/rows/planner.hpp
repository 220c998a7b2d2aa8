// The planner of each strategy, and the questions that they all ask about a problem.
#pragma once

#include "cuda/rows/plan.hpp"

namespace softly::cuda {

RowPlan plan_register_rows(const core::RowProblem& problem, const Demands& demands, const Limits& limits);
RowPlan plan_tiled_rows(const core::RowProblem& problem, const Demands& demands, const Limits& limits);
RowPlan plan_staged_rows(const core::RowProblem& problem, const Demands& demands, const Limits& limits);
RowPlan plan_register_columns(const core::RowProblem& problem, const Demands& demands, const Limits& limits);
RowPlan plan_staged_columns(const core::RowProblem& problem, const Demands& demands, const Limits& limits);

/// Whether the tiled rows can take short rows or small tables that lie as these do.
bool can_tile(const core::RowProblem& problem);

/// The ways of the worst bank conflict in a tile of dense short rows.
int tile_conflicts(const core::RowProblem& problem);

using core::round_up;

inline int element_size(const core::RowProblem& problem) {
  return core::size_of(problem.array[core::kInput].dtype);
}
inline int work_size(const core::RowProblem& problem) { return element_size(problem) == 8 ? 8 : 4; }
inline int stream_count(const core::RowProblem& problem) { return problem.from_result() ? 2 : 1; }
inline core::Operand stream(int index) { return index == 0 ? core::kInput : core::kUpstream; }

inline int output_size(const core::RowProblem& problem) {
  return core::size_of(problem.array[core::kOutput].dtype);
}

/// The best copy that each thread can make for itself, and the best of any kind.
constexpr Copy thread_copy(const Limits& limits) {
  return limits.architecture >= 80 ? Copy::asynchronous : Copy::plain;
}
constexpr Copy best_copy(const Limits& limits) {
  return limits.architecture >= 90 ? Copy::bulk : thread_copy(limits);
}

/// Whether each element of the output lies as far past a multiple of 16 bytes as its input does.
bool aligned_alike(const core::RowProblem& problem);

template <class Test>
bool all_inputs(const core::RowProblem& problem, Test test) {
  return test(core::kInput) && (!problem.from_result() || test(core::kUpstream));
}

/// Whether `test(operand)` holds for every operand that has an element for each of the input's.
template <class Test>
bool all_streams(const core::RowProblem& problem, Test test) {
  return all_inputs(problem, test) && (problem.reduces() || test(core::kOutput));
}

/// The same, and for the options that have a value for each element.
template <class Test>
bool all_arrays(const core::RowProblem& problem, Test test) {
  const auto given = [&](core::Operand operand) { return !problem.has(operand) || test(operand); };
  return all_streams(problem, test) && given(core::kBias) && given(core::kWhere) && given(core::kSource);
}

/// Whether an operand's address, and its stride in every dim but `along`, are aligned for as many elements as
/// a pack of the input has.
bool steps_in_packs(const core::RowProblem& problem, core::Operand operand, int along);

/// Whether short rows, or the parts of long ones, are whole aligned packs in every array.
bool whole_aligned_packs(const core::RowProblem& problem);

/// Whether a bias, if there is one, has the input's type or the working type.
bool has_usual_bias(const core::RowProblem& problem);

/// Whether a thread that takes every `step`-th element needs the slow way to reach them.
bool is_scattered(const core::RowProblem& problem, int step);

/// The reader for a strategy that holds rows in registers, and has no plain kernel for this one.
inline Reader reader_in_registers(const Demands& demands, bool needs_general) {
  return demands.usual && !needs_general ? Reader::usual : Reader::general;
}

/// Marks a plan as split, and sizes its scratch memory.
void make_split(RowPlan& plan, const core::RowProblem& problem, const Demands& demands);

}  // namespace softly::cuda
