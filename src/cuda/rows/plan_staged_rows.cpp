// Plans the staged rows. A row's pieces and parts set the order of additions, so they follow from the length,
// the type and the options alone.
#include <algorithm>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;
using core::RowProblem;

struct RowDivision {
  int parts;       // warps along a row in one block
  int64_t pieces;  // blocks along a row
  bool split;
};

RowDivision divide_row(const RowProblem& problem, const Limits& limits) {
  constexpr int kBookkeeping = 4 << 10;  // more than the states and the slack of any block
  const int size = stream_count(problem) * element_size(problem);
  const int64_t bytes = problem.length * size;
  const int64_t pieces = ceil_div<int64_t>(bytes, tuning::kPieceBytes);
  if (pieces <= 1) {
    const int part = std::min(tuning::part_length(element_size(problem), core::has_options(problem)) * size,
                              tuning::kLargestPartBytes);
    return {std::max(1, int(bytes + part / 2) / part), 1, false};
  }
  if (pieces <= limits.cluster_size) return {tuning::kClusterParts, pieces, false};
  const int64_t piece_bytes = ceil_div<int64_t>(bytes, limits.cluster_size);
  if (piece_bytes + kBookkeeping > tuning::most_shared_bytes(limits))
    return {tuning::kClusterParts, pieces, true};
  return {tuning::kClusterParts * (piece_bytes > tuning::kLongPieceBytes ? 2 : 1), limits.cluster_size,
          false};
}

}  // namespace

RowPlan plan_staged_rows(const RowProblem& problem, const Demands& demands, const Limits& limits) {
  const RowDivision division = divide_row(problem, limits);
  const int threads = division.parts == 1 ? tuning::kShortRowThreads : division.parts * kWarp;
  const int warps = threads / kWarp;
  const int size = element_size(problem);

  // Parts start on cache lines when their row does. One more line holds the lead and the padding.
  const int part_length =
      int(round_up<int64_t>(ceil_div(problem.length, division.pieces * division.parts), kLineBytes / size));
  const int states = division.parts * (division.split ? 1 : int(division.pieces));
  const int states_offset = round_up(8 * (demands.merges + warps), 16);
  StagedRows shape{
      .parts = {kWarp, division.parts, part_length, states_offset},
      .part_bytes = part_length * size + kLineBytes,
      .parts_offset = round_up(states_offset + demands.merges * states * demands.state_size + 16, kLineBytes),
      .readable = {},
      .copy = best_copy(limits),
      .admits_later = problem.pass == core::Pass::log_total};
  for (int s = 0; s < stream_count(problem); ++s) shape.readable[s] = address_range(problem, stream(s));
  RowPlan plan{.strategy = shape,
               .reader = demands.reader,
               .threads = threads,
               .shared_bytes = shape.parts_offset + warps * stream_count(problem) * shape.part_bytes,
               .groups = ceil_div<int64_t>(problem.rows, warps / division.parts),
               .pieces = ceil_div<int64_t>(problem.length, int64_t{part_length} * division.parts)};
  if (division.split) make_split(plan, problem, demands);
  return plan;
}

void uncluster(RowPlan& plan, const RowProblem& problem, const Demands& demands) {
  const auto* const shape = std::get_if<StagedRows>(&plan.strategy);
  if (!shape || plan.split || plan.pieces == 1) return;
  if (problem.rows * problem.length < tuning::kLeastUnclusteredBytes / element_size(problem)) return;
  plan.split = true;
  plan.states_per_piece = shape->parts.count;
  plan.scratch_bytes = size_t(problem.rows * plan.pieces * plan.states_per_piece * demands.state_size);
}

}  // namespace softly::cuda
