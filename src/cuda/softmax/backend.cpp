// Plans the passes of a softmax or its gradient, and launches them.
#include <algorithm>
#include <vector>

#include "core/backend.hpp"
#include "core/softmax/problem.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/scratch.hpp"
#include "cuda/softmax/launch.hpp"

namespace softly::cuda {
namespace {

using core::RowProblem;

/// A plan asks only for a temporary's alignment, which placing it does not change.
std::vector<RowPlan> plan_all(const core::SoftmaxProblem& call, const Limits& limits) {
  std::vector<RowPlan> plans;
  plans.reserve(call.passes.size());
  for (const RowProblem& pass : call.passes) plans.push_back(plan(pass, limits));
  return plans;
}

/// The temporaries come first, and the passes take turns with the rest.
size_t scratch_bytes(const core::SoftmaxProblem& call, const std::vector<RowPlan>& plans) {
  size_t most = 0;
  for (const RowPlan& one : plans) most = std::max(most, one.scratch_bytes);
  return call.temporary_bytes + most;
}

void run(const core::SoftmaxProblem& call, const softly_target& target) {
  const Context context(target);
  const std::vector<RowPlan> plans = plan_all(call, context.limits);
  const Scratch scratch(scratch_bytes(call, plans), context);
  call.place_temporaries(scratch.data());
  for (size_t i = 0; i < plans.size(); ++i)
    execute(call.passes[i], plans[i], context.limits, scratch.data() + call.temporary_bytes, context.stream);
}

std::string explain_call(const core::SoftmaxProblem& call, const softly_target& target) {
  const RowProblem& pass = call.passes[call.main];
  return explain(pass, plan(pass, Context(target).limits)) + call.other_passes();
}

size_t scratch_size(const core::SoftmaxProblem& call, const softly_target& target) {
  return scratch_bytes(call, plan_all(call, Context(target).limits));
}

}  // namespace

const core::Cell<core::SoftmaxProblem> kSoftmax{run, explain_call, scratch_size};

}  // namespace softly::cuda
