// Checks a call against its device, plans it and records it.
#include "vulkan/backend.hpp"

#include "core/error.hpp"
#include "vulkan/runtime/instance.hpp"
#include "vulkan/runtime/recording.hpp"

namespace softly::vulkan {
namespace {

using core::fail;
using core::RowProblem;

std::string info() { return Instance().describe_devices(); }

void check_target(const softly_target& target) {
  if (!target.recording) {
    fail(SOFTLY_BAD_VALUE,
         "target.recording is NULL; on vulkan it must come from softly_vulkan_create_recording()");
  }
}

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

// The entry points let only the three operations through, and each of those is one pass.

void run(const core::SoftmaxProblem& job, const softly_target& target) {
  if (!target.stream) {
    fail(SOFTLY_BAD_VALUE,
         "target.stream is NULL; on vulkan it must be a VkCommandBuffer that is being recorded");
  }
  const RowProblem& problem = job.passes.front();
  const SoftmaxPlan plan = plan_for(problem, target, offsets_of(problem));
  check_bounds(problem);
  Context& context = target.recording->context();
  const auto dispatches =
      make_dispatches(problem, plan, context.properties().limits(), find_scratch(plan, target));
  target.recording->record(static_cast<VkCommandBuffer>(target.stream), context.pipeline(plan.kernel),
                           dispatches);
}

std::string explain_pass(const RowProblem& problem, const softly_target& target) {
  return explain(plan_for(problem, target), problem);
}

size_t scratch_size(const core::SoftmaxProblem& job, const softly_target& target) {
  return job.passes.empty() ? 0 : plan_for(job.passes.front(), target).scratch_bytes;
}

}  // namespace

const core::BackendFunctions kBackend{info, check_target, run, explain_pass, scratch_size};

softly_vulkan_context* create_context(const softly_vulkan_device& device) {
  return new softly_vulkan_context(device);
}

void prepare(softly_vulkan_context* context, Dtype input, Dtype output) {
  context->check_types(input, output);
  for (const Kernel& kernel : kernels_for(input, output, context->properties().limits()))
    context->pipeline(kernel);
}

void destroy(softly_vulkan_context* context) noexcept { delete context; }

softly_vulkan_recording* create_recording(softly_vulkan_context* context) {
  return new softly_vulkan_recording(*context);
}

void reset(softly_vulkan_recording* recording) { recording->reset(); }

void destroy(softly_vulkan_recording* recording) noexcept { delete recording; }

}  // namespace softly::vulkan
