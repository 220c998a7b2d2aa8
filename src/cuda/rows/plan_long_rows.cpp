// Plans the staged and the held rows. A row's pieces and parts set the order of additions, so they follow
// from the length, the type and the options alone.
#include <algorithm>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;
using core::RowProblem;

/// Whether 16-bit elements become rounded f32 logits, which need shared memory of their own.
bool widens(const RowProblem& problem) {
  return rounds_logits(problem) && !problem.from_result() && element_size(problem) < work_size(problem);
}

/// The shared memory that one element takes while its row is staged.
int staged_size(const RowProblem& problem) {
  return stream_count(problem) * element_size(problem) + (widens(problem) ? work_size(problem) : 0);
}

Reader reader_of(const RowProblem& problem) {
  if (!is_general(problem)) return Reader::plain;
  const auto ordinary = [](double scale) { return scale >= 0x1p-60 && scale <= kLargestOrdinaryScale; };
  const bool one_scale = !problem.has(core::kScale) && !problem.has(core::kBiasScale) &&
                         ordinary(problem.scale) && ordinary(problem.bias_scale);
  return problem.pass == core::Pass::forward && one_scale && !has_sink(problem) && problem.softcap == 0
             ? Reader::masked
             : Reader::general;
}

/// Whether the type and the options suit HeldRows.
bool holdable(const RowProblem& problem) {
  const Dtype bias = problem.array[core::kBias].dtype;
  return reader_of(problem) == Reader::masked && element_size(problem) == 2 && !has_spans(problem) &&
         (!problem.has(core::kBias) || bias == problem.array[core::kInput].dtype || bias == Dtype::f32);
}

bool all_in_whole_packs(const RowProblem& problem) {
  const auto packed = [&](core::Operand operand) {
    return !problem.has(operand) || (problem.contiguous_rows(operand) && steps_in_packs(problem, operand, 0));
  };
  return problem.length % 8 == 0 && all_streams(problem, packed) && packed(core::kBias) &&
         packed(core::kWhere);
}

struct RowDivision {
  int parts;       // teams along a row in one block
  int64_t pieces;  // blocks along a row
  bool split;
};

RowDivision divide_row(const RowProblem& problem, const Limits& limits) {
  constexpr int kBookkeeping = 4 << 10;  // more than the states and the slack of any block
  // A row that may be held in registers gets parts that fit there, even if its alignment then has it staged.
  const int size =
      holdable(problem) ? tuning::kLargestPartBytes / HeldRows::kPartLength : staged_size(problem);
  const int64_t bytes = problem.length * size;
  const int64_t pieces = ceil_div<int64_t>(bytes, tuning::kPieceBytes);
  if (pieces <= 1 && holdable(problem))
    return {std::max(1, ceil_div(int(problem.length), HeldRows::kPartLength)), 1, false};
  if (pieces <= 1) {
    const int part =
        std::min(tuning::part_length(element_size(problem), is_general(problem)) * staged_size(problem),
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

RowPlan plan_long_rows(const RowProblem& problem, const Limits& limits) {
  const bool small_team =
      is_general(problem) && problem.length <= tuning::longest_small_team_row(staged_size(problem));
  const int lanes = small_team ? tuning::kSmallTeam : kWarp;
  const RowDivision division = divide_row(problem, limits);
  // Short rows share a block of two warps. It has one warp if the rows of eight small teams already take much
  // shared memory.
  const bool shares = division.parts == 1 && !(small_team && staged_size(problem) > 8);
  const int threads = shares ? tuning::kShortRowThreads : division.parts * kWarp;
  const int teams = threads / lanes;
  const int size = element_size(problem);

  // Parts start on cache lines when their row does. One more line holds the lead and the padding.
  const int part_length =
      int(round_up<int64_t>(ceil_div(problem.length, division.pieces * division.parts), kLineBytes / size));
  const int part_bytes = part_length * size + kLineBytes;
  const int logit_bytes = widens(problem) ? part_length * work_size(problem) + kLineBytes : 0;
  const int states = division.parts * (division.split ? 1 : int(division.pieces));
  const int states_offset = round_up(8 * (1 + threads / kWarp), 16);
  const StagedRows shape{
      .lanes = lanes,
      .parts = division.parts,
      .part_length = part_length,
      .part_bytes = part_bytes,
      // Half a line starts neighbouring small teams in different banks.
      .team_bytes = stream_count(problem) * part_bytes + logit_bytes + (small_team ? kLineBytes / 2 : 0),
      .states_offset = states_offset,
      .parts_offset = round_up(states_offset + states * state_size(problem) + 16, kLineBytes),
      .copy = small_team ? thread_copy(limits) : best_copy(limits)};
  RowPlan plan{.strategy = shape,
               .reader = small_team ? Reader::general : reader_of(problem),
               .threads = threads,
               .shared_bytes = shape.parts_offset + teams * shape.team_bytes,
               .groups = ceil_div<int64_t>(problem.rows, teams / division.parts),
               .pieces = division.pieces == 1
                             ? 1
                             : ceil_div<int64_t>(problem.length, int64_t{part_length} * division.parts)};
  if (division.split) make_split(plan, problem);
  if (holdable(problem) && !small_team && !division.split && part_length <= HeldRows::kPartLength &&
      all_in_whole_packs(problem)) {
    plan.strategy =
        HeldRows{shape, int(ceil_div<int64_t>(tuning::kHeldPrefetchBytes, problem.length * size))};
    plan.shared_bytes = shape.parts_offset;
  }
  return plan;
}

}  // namespace softly::cuda
