// The planner of each strategy, and the questions that they all ask about a problem.
#pragma once

#include "cuda/rows/plan.hpp"

namespace softly::cuda {

RowPlan plan_short_rows(const core::RowProblem& problem, const Limits& limits);
RowPlan plan_long_rows(const core::RowProblem& problem, const Limits& limits);
RowPlan plan_staged_columns(const core::RowProblem& problem, const Limits& limits);
RowPlan plan_tiled_columns(const core::RowProblem& problem, const Limits& limits);

/// Tiles start on multiples of this. The TMA divides a copy at the lines of shared memory, so a tile that
/// started between two would split sectors of global memory.
constexpr int kLineBytes = 128;

using core::round_up;

inline int element_size(const core::RowProblem& problem) {
  return core::size_of(problem.array[core::kInput].dtype);
}
inline int work_size(const core::RowProblem& problem) { return element_size(problem) == 8 ? 8 : 4; }
inline int state_size(const core::RowProblem& problem) {
  return (problem.from_result() ? 1 : 2) * work_size(problem);
}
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

/// Whether the problem needs the kernels that have the options.
bool is_general(const core::RowProblem& problem);

template <class Test>
bool all_inputs(const core::RowProblem& problem, Test test) {
  return test(core::kInput) && (!problem.from_result() || test(core::kUpstream));
}

/// Whether `test(operand)` holds for every operand that has an element for each of the input's.
template <class Test>
bool all_streams(const core::RowProblem& problem, Test test) {
  return all_inputs(problem, test) && (problem.reduces() || test(core::kOutput));
}

/// Whether an operand's address, and its stride in every dim but `along`, are multiples of 16 bytes.
bool steps_in_packs(const core::RowProblem& problem, core::Operand operand, int along);

/// The fastest inner dim: the columns of one table.
inline const core::Dim& across_table(const core::RowProblem& problem) {
  return problem.dims[problem.axis_rank];
}

inline bool adjacent_columns(const core::RowProblem& problem, core::Operand operand) {
  return problem.axis_rank == 1 && across_table(problem).stride[operand] == 1;
}

/// Marks a plan as split, and sizes its scratch memory.
void make_split(RowPlan& plan, const core::RowProblem& problem);

}  // namespace softly::cuda
