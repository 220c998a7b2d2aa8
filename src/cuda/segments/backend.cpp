// Plans a softmax over segments, or the grouping of items into segments, and launches it.
#include "core/backend.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/scratch.hpp"
#include "cuda/segments/launch.hpp"

namespace softly::cuda {
namespace {

void run(const core::SegmentProblem& problem, const softly_target& target) {
  const core::RowProblem& pass = problem.pass;
  const core::Segments& segments = problem.segments;
  if (problem.heads == 0 || (pass.reduces() ? segments.count : segments.items) == 0) return;
  const Context context(target);
  const SegmentPlan plan = plan_segments(problem);
  const Scratch scratch(plan.scratch_bytes + sorting_scratch_size(segments), context);
  launch_segments(pass, plan, scratch.data(), context.limits, context.stream);
}

void run(const core::Grouping& grouping, const softly_target& target) {
  const Context context(target);
  const Scratch scratch(grouping_scratch_size(grouping.segments), context);
  launch_grouping(grouping, scratch.data(), context.limits, context.stream);
}

size_t scratch_size(const core::SegmentProblem& problem, const softly_target& target) {
  const size_t bytes = plan_segments(problem).scratch_bytes;
  if (problem.segments.offsets.given()) return bytes;
  const Context context(target);  // the sort's needs depend on the device
  return bytes + sorting_scratch_size(problem.segments);
}

size_t scratch_size(const core::Grouping& grouping, const softly_target& target) {
  const Context context(target);  // the sort's needs depend on the device
  return grouping_scratch_size(grouping.segments);
}

std::string explain_call(const core::SegmentProblem& problem, const softly_target& target) {
  const SegmentPlan plan = plan_segments(problem);
  const char* const sort = plan.sorts_values                  ? ", sorted values"
                           : problem.segments.offsets.given() ? ""
                                                              : ", sorted items";
  return core::text("segments (", core::counted(plan.across, "head"), " in a group, pieces of ",
                    plan.piece_length, " items", sort, plan.writes_by_index ? ", written by index" : "",
                    "); ", core::counted(problem.segments.count, "segment"), ", ",
                    scratch_size(problem, target), " bytes of scratch");
}

std::string explain_call(const core::Grouping& grouping, const softly_target& /*target*/) {
  return core::text("radix sort (stable); ", core::counted(grouping.segments.items, "item"));
}

}  // namespace

const core::Cell<core::SegmentProblem> kSegments{run, explain_call, scratch_size};
const core::Cell<core::Grouping> kGrouping{run, explain_call, scratch_size};

}  // namespace softly::cuda
