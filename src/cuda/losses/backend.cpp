// Plans a call of cross_entropy, token_stats or their helpers, and launches it.
#include "core/backend.hpp"
#include "cuda/losses/launch.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/scratch.hpp"

namespace softly::cuda {
namespace {

using namespace core::loss;

void run(const LossProblem& problem, const softly_target& target) {
  const Context context(target);
  if (problem.task == Task::merge || problem.task == Task::rescale) {
    if (problem.rows == 0 || problem.length == 0) return;
    return (problem.task == Task::merge ? launch_state_merge : launch_rescale)(problem, context.limits,
                                                                               context.stream);
  }
  const LossPlan plan = plan_loss(problem, context.limits);
  check_blocks(problem.rows, problem.length, plan.rows.groups * plan.rows.pieces);
  const Scratch scratch(plan.scratch_bytes(), context);
  LossLaunch call{
      {{plan.classes, context.limits, context.stream}, plan.rows, {}}, plan, problem.length, scratch.data()};
  if (plan.batch.finds_divisor) launch_batch_sums(call, false);
  if (problem.rows > 0)
    launch_plan(call, problem.has(kFromState), !problem.has(kGradient), scratch.data() + plan.batch.bytes);
  if (problem.total.dtype != core::kAbsent) launch_batch_sums(call, true);
}

// These two are asked only of cross_entropy and token_stats.

std::string explain_call(const LossProblem& problem, const softly_target& target) {
  const LossPlan plan = plan_loss(problem, Context(target).limits);
  return "losses of " + explain(plan.classes, plan.rows);
}

size_t scratch_size(const LossProblem& problem, const softly_target& target) {
  return plan_loss(problem, Context(target).limits).scratch_bytes();
}

}  // namespace

const core::Cell<LossProblem> kLosses{run, explain_call, scratch_size};

}  // namespace softly::cuda
