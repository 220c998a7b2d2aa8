// Checks a call on segments against its device, plans it, and launches it.
#include "cuda/segments/backend.hpp"

#include "cuda/runtime/context.hpp"
#include "cuda/runtime/scratch.hpp"
#include "cuda/segments/launch.hpp"

namespace softly::cuda {
namespace {

void check_lists(const core::Segments& segments, const Context& context) {
  context.check_reachable("offsets", segments.offsets.array.data);
  if (segments.order.given() && segments.items > 0)
    context.check_reachable("order", segments.order.array.data);
}

}  // namespace

void run(const core::SegmentProblem& problem, const softly_target& target) {
  const core::RowProblem& pass = problem.pass;
  const core::Segments& segments = problem.segments;
  if (problem.heads == 0 || (pass.reduces() ? segments.count : segments.items) == 0) return;
  const Context context(target);
  check_lists(segments, context);
  if (segments.items > 0)
    context.check_reachable(pass.from_result() ? "out" : "x", pass.array[core::kInput].data);
  context.check_reachable(pass.is_gradient() ? "x_gradient" : "out", pass.array[core::kOutput].data);
  if (pass.is_gradient() && segments.count > 0)
    context.check_reachable("out_gradient", pass.array[core::kUpstream].data);

  const SegmentPlan plan = plan_segments(problem);
  const Scratch scratch(plan.scratch_bytes, context);
  launch_segments(pass, plan, scratch.data(), context.limits, context.stream);
}

void run(const core::Grouping& grouping, const softly_target& target) {
  const Context context(target);
  check_lists(grouping.segments, context);
  if (grouping.segments.items > 0) context.check_reachable("index", grouping.index.array.data);
  const Scratch scratch(grouping_scratch_size(grouping.segments), context);
  launch_grouping(grouping, scratch.data(), context.limits, context.stream);
}

size_t scratch_size(const core::SegmentProblem& problem, const softly_target& /*target*/) {
  return plan_segments(problem).scratch_bytes;
}

size_t scratch_size(const core::Grouping& grouping, const softly_target& target) {
  const Context context(target);  // the sort's needs depend on the device
  return grouping_scratch_size(grouping.segments);
}

}  // namespace softly::cuda
