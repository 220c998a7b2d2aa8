// Checks a softmax against its device, plans it and records it.
#include "core/backend.hpp"
#include "core/error.hpp"
#include "core/softmax/problem.hpp"
#include "vulkan/runtime/recording.hpp"

namespace softly::vulkan {
namespace {

using core::fail;
using core::RowProblem;

SoftmaxPlan plan_for(const RowProblem& problem, const softly_target& target,
                     const Placement& placement = {}) {
  const Context& context = target.recording->context();
  context.check_types(problem.array[core::kInput].dtype, problem.array[core::kOutput].dtype);
  return make_plan(problem, context.properties().limits(), placement);
}

softly_vulkan_data find_scratch(const SoftmaxPlan& plan, const softly_target& target) {
  if (plan.scratch_bytes == 0) return {};
  if (!target.scratch) return target.recording->take_scratch(plan.scratch_bytes);
  const auto& given = *static_cast<const softly_vulkan_data*>(target.scratch);
  if (!given.buffer || given.offset % 16 != 0 || given.offset > given.buffer_size ||
      target.scratch_size > given.buffer_size - given.offset) {
    fail(SOFTLY_BAD_VALUE, "scratch has ", target.scratch_size, " bytes at offset ", given.offset,
         given.buffer ? core::text(" of ", given.buffer_size) : " of no buffer",
         "; it must lie inside a buffer, at a multiple of 16");
  }
  if (target.scratch_size < plan.scratch_bytes) {
    fail(SOFTLY_BAD_VALUE, "scratch_size is ", target.scratch_size, "; this call needs ", plan.scratch_bytes,
         " bytes");
  }
  return given;
}

RowProblem only_pass(const core::SoftmaxProblem& call) {
  const core::Pass first = call.passes.front().pass;
  if (call.passes.size() > 1 || (first != core::Pass::forward && first != core::Pass::gradient)) {
    fail(SOFTLY_UNAVAILABLE,
         "the gradient of a bias or a sink is unavailable on the vulkan back end, which has only x's");
  }
  return for_the_shader(call.passes.front());
}

void run(const core::SoftmaxProblem& call, const softly_target& target) {
  if (!target.stream) {
    fail(SOFTLY_BAD_VALUE,
         "target.stream is NULL; on vulkan it must be a VkCommandBuffer that is being recorded");
  }
  const RowProblem problem = only_pass(call);
  const SoftmaxPlan plan = plan_for(problem, target, placement_of(problem));
  check_bounds(problem);
  Context& context = target.recording->context();
  const auto dispatches =
      make_dispatches(problem, plan, context.properties().limits(), find_scratch(plan, target));
  target.recording->record(static_cast<VkCommandBuffer>(target.stream), context.pipeline(plan.kernel),
                           dispatches);
}

std::string explain_call(const core::SoftmaxProblem& call, const softly_target& target) {
  const RowProblem problem = only_pass(call);
  return explain(plan_for(problem, target), problem);
}

size_t scratch_size(const core::SoftmaxProblem& call, const softly_target& target) {
  return plan_for(only_pass(call), target).scratch_bytes;
}

}  // namespace

const core::Cell<core::SoftmaxProblem> kSoftmax{run, explain_call, scratch_size};

}  // namespace softly::vulkan
