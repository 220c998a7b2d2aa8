#include "cuda/divergences/plan.hpp"

#include "cuda/rows/planner.hpp"

namespace softly::cuda {

using namespace core::divergence;

/// Two rows in registers leave room for few warps, but a staged row costs a warp a thousand instructions of
/// its own. Staging 16-bit rows saves less, since they take the same instructions for half the bytes.
constexpr int64_t longest_held_row(bool is_js, int element_size) {
  return element_size == 2 ? (is_js ? 448 : 512) : 320;
}

/// It plans the two logits as the two streams of softmax's gradient. Without a gradient, p stands in for one.
DivergencePlan plan_divergence(const DivergenceProblem& problem, const Limits& limits) {
  core::RowProblem rows = rows_of(problem, {kP, problem.has(kGradient) ? kGradient : kP, kQ});
  rows.pass = core::Pass::gradient;
  const int state_size = kStateLength * work_size(rows);
  const Demands demands{.reader = Reader::per_row,
                        .usual = false,
                        .stages_columns = false,
                        .state_size = state_size,
                        .is_loss = true,
                        .merges = problem.is_js ? 2 : 1,
                        .most_held = problem.known == Known::everything
                                         ? INT64_MAX
                                         : longest_held_row(problem.is_js, element_size(rows))};
  DivergencePlan planned{plan_batch(problem), plan(rows, demands, limits), Normalising::at_hand, 0};
  if (problem.known == Known::everything) {
    leave_unmerged(planned.rows);
  } else if (problem.is_js || !problem.has(kGradient)) {  // JS's arithmetic hides its further readings
    uncluster(planned.rows, rows, demands);
  }
  if (problem.is_js && problem.scores && problem.known == Known::nothing) {
    const auto* const columns = std::get_if<RegisterColumns>(&planned.rows.strategy);
    if (std::holds_alternative<StagedRows>(planned.rows.strategy))
      planned.normalising = Normalising::first_merge;
    if (planned.rows.split || (columns && columns->down.value > 1))
      planned.normalising = Normalising::first_launch;
  }
  planned.pieces_offset = planned.batch.bytes +
                          (planned.normalising == Normalising::first_launch ? problem.rows * state_size : 0);
  return planned;
}

}  // namespace softly::cuda
