// Plans a divergence's passes, and launches them.
#include "core/backend.hpp"

#include <algorithm>

#include "cuda/divergences/launch.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/scratch.hpp"

namespace softly::cuda {
namespace {

using namespace core::divergence;

/// Gives an operand the states that lie densely at `data`, in the order of the rows.
void give_states(DivergenceProblem& problem, core::Operand operand, std::byte* data) {
  problem.array[operand] = {data, problem.array[kP].dtype == Dtype::f64 ? Dtype::f64 : Dtype::f32};
  problem.step[operand] = 1;
  problem.evenly_spaced |= 1U << operand;
  int64_t stride = kStateLength;
  for (int d = 1; d < problem.rank; stride *= problem.dims[d++].extent)
    problem.dims[d].stride[operand] = stride;
}

void run_pass(DivergenceProblem problem, const DivergencePlan& plan, const Context& context,
              std::byte* scratch) {
  const auto launch_of = [&](const DivergenceProblem& one) {
    return DivergenceLaunch{{{one, context.limits, context.stream}, plan.rows, {}}, one, plan, scratch};
  };
  const auto launch_rows = [&](const DivergenceProblem& one) {
    DivergenceLaunch call = launch_of(one);
    if (one.rows > 0)
      launch_plan(call, one.known == Known::everything, !one.has(kGradient), scratch + plan.pieces_offset);
  };
  if (plan.normalising == Normalising::first_launch) {
    DivergenceProblem first = problem.without_results();
    first.scores = false;
    give_states(first, kToState, scratch + plan.batch.bytes);
    launch_rows(first);
    problem.known = Known::normalisers;
    give_states(problem, kFromState, scratch + plan.batch.bytes);
  }
  if (plan.batch.finds_divisor) launch_batch_sums(launch_of(problem), false);
  launch_rows(problem);
  if (problem.total.dtype != core::kAbsent) launch_batch_sums(launch_of(problem), true);
}

/// A second gradient has no total, and so needs no more than the first.
size_t scratch_size(const DivergenceProblem& problem, const softly_target& target) {
  return plan_divergence(problem, Context(target).limits).scratch_bytes();
}

void run(const DivergenceProblem& problem, const softly_target& target) {
  const Context context(target);
  const DivergencePlan plan = plan_divergence(problem, context.limits);
  check_blocks(problem.rows, problem.length, plan.rows.groups * plan.rows.pieces);
  const Scratch scratch(plan.scratch_bytes(), context);
  run_pass(problem, plan, context, scratch.data());
  if (const auto second = problem.second())
    run_pass(*second, plan_divergence(*second, context.limits), context, scratch.data());
}

std::string explain_call(const DivergenceProblem& problem, const softly_target& target) {
  return "divergences of " + explain(problem, plan_divergence(problem, Context(target).limits).rows);
}

}  // namespace

const core::Cell<DivergenceProblem> kDivergences{run, explain_call, scratch_size};

}  // namespace softly::cuda
