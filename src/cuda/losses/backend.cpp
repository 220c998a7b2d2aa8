// Checks a call of the losses against its device, plans it, and launches it.
#include "cuda/losses/backend.hpp"

#include <array>

#include "cuda/losses/launch.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/scratch.hpp"

namespace softly::cuda {
namespace {

using namespace core::loss;

void check_arrays(const LossProblem& problem, const Context& context) {
  constexpr std::array<const char*, core::kOperandCount> kNames{"logits",
                                                                "logits_gradient",
                                                                "a result's gradient",
                                                                "entropy_gradient",
                                                                "logsumexp_gradient",
                                                                "the array of ids",
                                                                "temperature",
                                                                "assumed",
                                                                "from_state",
                                                                "to_state",
                                                                "the result",
                                                                "entropy",
                                                                "logsumexp"};
  const auto check = [&](const char* name, const core::Array& array, bool has_elements) {
    if (array.dtype != core::kAbsent && has_elements) context.check_reachable(name, array.data);
  };
  for (int operand = 0; operand < core::kOperandCount; ++operand) {
    const bool per_class = operand == kLogits || operand == kGradient;
    const bool per_id =
        problem.task == Task::token_stats && (operand == kIds || operand == kUpstream || operand == kResult);
    check(kNames[operand], problem.array[operand],
          problem.rows > 0 && (per_class ? problem.length > 0 : !per_id || problem.ids > 0));
  }
  check("weight", problem.weight, problem.vocab_size > 0);
  check("divisor", problem.divisor_array, true);
  check("loss", problem.total, true);
}

}  // namespace

void run_loss(const LossProblem& problem, const softly_target& target) {
  const Context context(target);
  check_arrays(problem, context);
  if (problem.task == Task::merge || problem.task == Task::rescale) {
    if (problem.rows == 0 || problem.length == 0) return;
    return (problem.task == Task::merge ? launch_state_merge : launch_rescale)(problem, context.limits,
                                                                               context.stream);
  }
  const LossPlan plan = plan_loss(problem, context.limits);
  check_blocks(problem.rows, problem.length, plan.staged.groups * plan.staged.pieces);
  const Scratch scratch(plan.scratch_bytes, context);
  const LossLaunch call{{plan.classes, context.limits, context.stream}, plan, problem.length, scratch.data()};
  if (plan.finds_divisor) launch_batch_sums(call, false);
  if (problem.rows > 0) plan.lanes > 0 ? launch_direct_loss(call) : launch_staged_loss(call);
  if (problem.total.dtype != core::kAbsent) launch_batch_sums(call, true);
}

size_t loss_scratch_size(const LossProblem& problem, const softly_target& target) {
  return plan_loss(problem, Context(target).limits).scratch_bytes;
}

}  // namespace softly::cuda
