// Checks a softmax against its device, plans it and records it.
#include "core/backend.hpp"
#include "core/error.hpp"
#include "core/softmax/problem.hpp"
#include "vulkan/runtime/recording.hpp"

namespace softly::vulkan {
namespace {

using core::fail;
using core::RowProblem;

SoftmaxPlan plan_for(const RowProblem& problem, const softly_target& target, uint64_t offsets = 0) {
  const Context& context = target.recording->context();
  context.check_types(problem.array[core::kInput].dtype, problem.array[core::kOutput].dtype);
  return make_plan(problem, context.properties().limits(), offsets);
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

// The table gives this back end no gradients, so every call is one pass.

void run(const core::SoftmaxProblem& call, const softly_target& target) {
  if (!target.stream) {
    fail(SOFTLY_BAD_VALUE,
         "target.stream is NULL; on vulkan it must be a VkCommandBuffer that is being recorded");
  }
  const RowProblem& problem = call.passes.front();
  const SoftmaxPlan plan = plan_for(problem, target, offsets_of(problem));
  check_bounds(problem);
  Context& context = target.recording->context();
  const auto dispatches =
      make_dispatches(problem, plan, context.properties().limits(), find_scratch(plan, target));
  target.recording->record(static_cast<VkCommandBuffer>(target.stream), context.pipeline(plan.kernel),
                           dispatches);
}

std::string explain_call(const core::SoftmaxProblem& call, const softly_target& target) {
  return explain(plan_for(call.passes.front(), target), call.passes.front());
}

size_t scratch_size(const core::SoftmaxProblem& call, const softly_target& target) {
  return plan_for(call.passes.front(), target).scratch_bytes;
}

}  // namespace

const core::Cell<core::SoftmaxProblem> kSoftmax{run, explain_call, scratch_size};

}  // namespace softly::vulkan
