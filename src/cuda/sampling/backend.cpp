// Checks a call to the sampler against its stream, plans it, and launches it.
#include <softly/detail/weight.hpp>

#include <algorithm>
#include <span>

#include "core/backend.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/scratch.hpp"
#include "cuda/sampling/launch.hpp"
#include "cuda/softmax/launch.hpp"

namespace softly::cuda {
namespace {

using core::Role;
using core::SampleProblem;

/// A graph replays its kernel's arguments, so only arrays can make its draws differ. Seeds stay as they are.
void refuse_repeating_capture(const SampleProblem& problem, const Context& context) {
  const bool greedy =
      (!problem.has(Role::temperature) && problem.real(Role::temperature, 0) < detail::kLeastTemperature) ||
      (!problem.has(Role::top_k) && problem.count(Role::top_k, 0) == 1);
  const bool can_vary = problem.has(Role::uniform) || problem.has(Role::step);
  if (greedy || can_vary || !context.capturing()) return;
  core::fail(
      SOFTLY_BAD_VALUE,
      "the stream is being captured, and every replay would repeat the same draws; give seed with a step "
      "in device memory, or uniform in device memory, and change that between replays");
}

SamplePlan plan_of(const SampleProblem& problem, const Context& context) {
  if (problem.has(Role::bias_ids) || problem.filters_apart) {
    core::fail(SOFTLY_UNAVAILABLE, problem.filters_apart ? "filter_temperature" : "bias_ids",
               " is unavailable on the cuda back end; only the CPU has it");
  }
  return plan_sampling(problem, context.limits);
}

bool has_details(const SampleProblem& problem) {
  return std::ranges::any_of(std::span(problem.lists).subspan(int(Role::tokens) + 1),
                             [](const core::List& list) { return list.dtype != core::kAbsent; });
}

void run(const SampleProblem& problem, const softly_target& target) {
  const Context context(target);
  refuse_repeating_capture(problem, context);
  SampleJob job{plan_of(problem, context), problem};
  // The product cannot overflow, since each row has a token in memory.
  const Grid grid{problem.rows * job.plan.blocks, job.plan.threads, job.plan.shared_bytes, job.plan.blocks};
  check_blocks(problem.rows, problem.length, grid.blocks);

  if (const auto pass = log_total_pass(problem)) {
    const RowPlan reduction = plan(*pass, context.limits);
    const Scratch scratch(reduction.scratch_bytes, context);
    execute(*pass, reduction, context.limits, scratch.data(), context.stream);
  }
  void* arguments[] = {&job};
  launch_kernel(sample_kernel(job.plan.holds_all() && !has_details(problem)), grid, context.limits,
                context.stream, arguments);
}

std::string explain_call(const SampleProblem& problem, const softly_target& target) {
  const SamplePlan plan = plan_of(problem, Context(target));
  return core::text("sampling (", plan.holds_all() ? "staged once" : "staged for each pass", "); ",
                    core::counted(plan.blocks, "block"), " of ", plan.threads, " threads and ",
                    plan.shared_bytes, " shared bytes for each of ", core::counted(problem.rows, "row"));
}

size_t scratch_size(const SampleProblem& problem, const softly_target& target) {
  const auto pass = log_total_pass(problem);
  return pass ? plan(*pass, Context(target).limits).scratch_bytes : 0;
}

}  // namespace

const core::Cell<SampleProblem> kSampling{run, explain_call, scratch_size};

}  // namespace softly::cuda
