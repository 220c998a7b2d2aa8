// Checks a call to the sampler against its device and its stream, plans it, and launches it.
#include "cuda/sampling/backend.hpp"

#include <softly/detail/weight.hpp>

#include <algorithm>
#include <array>
#include <span>

#include "cuda/runtime/context.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/scratch.hpp"
#include "cuda/sampling/plan.hpp"

namespace softly::cuda {
namespace {

using core::Role;
using core::SampleProblem;

void check_arrays(const SampleProblem& problem, const Context& context) {
  constexpr std::array<const char*, core::kRoles> kNames{"temperature",
                                                         "top_p",
                                                         "min_p",
                                                         "repetition_penalty",
                                                         "frequency_penalty",
                                                         "presence_penalty",
                                                         "uniform",
                                                         "top_k",
                                                         "seed",
                                                         "step",
                                                         "logits",
                                                         "bias",
                                                         "allowed",
                                                         "prompt",
                                                         "history",
                                                         "",
                                                         "tokens",
                                                         "logprob",
                                                         "rank",
                                                         "top_tokens",
                                                         "top_logprobs",
                                                         "probs"};
  for (int role = 0; role < core::kRoles; ++role) {
    const core::List& list = problem.lists[role];
    if (problem.has(Role(role)) && list.length > 0) context.check_reachable(kNames[role], list.data);
  }
}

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

}  // namespace

void sample(const SampleProblem& problem, const softly_target& target) {
  const Context context(target);
  check_arrays(problem, context);
  refuse_repeating_capture(problem, context);
  SampleJob job{plan_sampling(problem, context.limits), problem};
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

size_t sample_scratch_size(const SampleProblem& problem, const softly_target& target) {
  const auto pass = log_total_pass(problem);
  return pass ? plan(*pass, Context(target).limits).scratch_bytes : 0;
}

}  // namespace softly::cuda
