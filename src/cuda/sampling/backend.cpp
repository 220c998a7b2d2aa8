// Checks a call to the sampler against its stream, plans it, and launches it.
#include <softly/detail/weight.hpp>

#include <algorithm>
#include <span>
#include <tuple>

#include "core/backend.hpp"
#include "cuda/runtime/context.hpp"
#include "cuda/runtime/scratch.hpp"
#include "cuda/sampling/launch.hpp"
#include "cuda/softmax/launch.hpp"

namespace softly::cuda {
namespace {

using core::DraftProblem;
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

bool has_details(const SampleProblem& problem) {
  return std::ranges::any_of(std::span(problem.lists).subspan(int(Role::tokens) + 1),
                             [](const core::List& list) { return list.dtype != core::kAbsent; });
}

/// The product cannot overflow, since each row has a token in memory.
Grid grid_of(const SamplePlan& plan, int64_t clusters, const SampleProblem& problem) {
  check_blocks(problem.rows, problem.length, clusters * plan.blocks);
  return {clusters * plan.blocks, plan.threads, plan.shared_bytes, plan.blocks};
}

template <class Job>
void launch(const void* kernel, Job& job, Grid grid, bool overlaps, const Context& context) {
  void* arguments[] = {&job};
  grid.overlaps = overlaps;
  launch_kernel(kernel, grid, context.limits, context.stream, arguments);
}

void launch(SampleJob& job, bool overlaps, const Context& context) {
  const auto launch_planned = [&](bool beside) {
    const bool lean = !job.has_details && (job.plan.streams || job.plan.holds_all());
    launch(job.plan.streams ? streamed_sampler(lean) : staged_sampler(lean), job,
           grid_of(job.plan, job.problem.rows, job.problem), beside, context);
  };
  launch_planned(overlaps);
  if (!job.plan.streamed.defers) return;
  job.plan = plan_staged(job.problem, context.limits);
  job.takes_deferred = true;
  launch_planned(true);
}

void run(const SampleProblem& problem, const softly_target& target) {
  const Context context(target);
  refuse_repeating_capture(problem, context);
  SampleJob job{plan_sampling(problem, context.limits), nullptr, false, has_details(problem), false, problem};
  const auto pass = log_total_pass(problem);
  if (!pass) return launch(job, false, context);

  check_blocks(problem.rows, problem.length, problem.rows * job.plan.blocks);
  const RowPlan reduction = plan(*pass, context.limits);
  const Scratch scratch(reduction.scratch_bytes, context);
  execute(*pass, reduction, context.limits, scratch.data(), context.stream);
  launch(job, true, context);
}

size_t scratch_size(const SampleProblem& problem, const softly_target& target) {
  const auto pass = log_total_pass(problem);
  return pass ? plan(*pass, Context(target).limits).scratch_bytes : 0;
}

size_t scratch_size(const DraftProblem& problem, const softly_target& /*target*/) {
  return (problem.target.rows + (problem.has_draft_logits ? problem.draft.rows : 0)) * sizeof(RowSummary);
}

/// The sampler summarises the rows of each model, and a last launch gives the verdicts. All three overlap.
void run(const DraftProblem& problem, const softly_target& target) {
  const Context context(target);
  refuse_repeating_capture(problem.target, context);
  const bool compares = problem.has_draft_logits && problem.draft.rows > 0;
  const Scratch scratch(scratch_size(problem, target), context);
  auto* const summaries = reinterpret_cast<RowSummary*>(scratch.data());
  VerdictJob job{{plan_sampling(problem.target, context.limits, compares), summaries, compares, false, false,
                  problem.target},
                 {{}, summaries + problem.target.rows, compares, false, false, problem.draft}};
  launch(job.target, false, context);
  if (compares) {
    job.draft.plan = plan_sampling(problem.draft, context.limits, compares);
    launch(job.draft, true, context);
  }
  std::tie(job.target.plan, job.draft.plan) = plan_verdicts(problem, context.limits);
  launch(verdict_kernel(), job, grid_of(job.draft.plan, problem.requests(), problem.target), true, context);
}

std::string explain(const SampleProblem& problem, const SamplePlan& plan) {
  return core::text("sampling (",
                    plan.streams       ? (plan.streamed.defers ? "streamed or else staged" : "streamed")
                    : plan.holds_all() ? "staged once"
                                       : "staged for each pass",
                    "); ", core::counted(plan.blocks, "block"), " of ", plan.threads, " threads and ",
                    plan.shared_bytes, " shared bytes for each of ", core::counted(problem.rows, "row"));
}

std::string explain_call(const SampleProblem& problem, const softly_target& target) {
  return explain(problem, plan_sampling(problem, Context(target).limits));
}

std::string explain_call(const DraftProblem& problem, const softly_target& target) {
  return explain(problem.target,
                 plan_sampling(problem.target, Context(target).limits, problem.has_draft_logits));
}

}  // namespace

const core::Cell<SampleProblem> kSampling{run, explain_call, scratch_size};
const core::Cell<DraftProblem> kDrafts{run, explain_call, scratch_size};

}  // namespace softly::cuda
