// Plans a call to the sampler, and runs it in one allocation.
#include "core/backend.hpp"
#include "core/error.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/runtime/scratch.hpp"
#include "cpu/sampling/plan.hpp"

namespace softly::cpu {
namespace {

void run(const core::SampleProblem& problem, const softly_target& target) {
  const SamplePlan plan = plan_sampling(problem, threads_for(target.threads));

  // This is the last thing that can throw.
  const Scratch memory(plan.scratch_bytes(), target);
  run_kernels(current_instruction_set(),
              SampleJob{problem, plan, {plan.threads, Subnormals::keep}, memory.data()});
}

/// Without draft logits, the draft's job has nothing to do.
void run(const core::DraftProblem& problem, const softly_target& target) {
  const SamplePlan plan = plan_sampling(problem, threads_for(target.threads));
  const Scratch memory(2 * plan.scratch_bytes(), target);
  const Workers workers{plan.threads, Subnormals::keep};
  run_kernels(current_instruction_set(),
              DraftJob{problem,
                       {problem.target, plan, workers, memory.data()},
                       {problem.draft, plan, workers, memory.data() + plan.scratch_bytes()}});
}

template <class Problem, size_t kModels>
size_t scratch_size(const Problem& problem, const softly_target& target) {
  return Scratch::size_for(kModels * plan_sampling(problem, threads_for(target.threads)).scratch_bytes());
}

template <class Problem>
std::string explain(const Problem& problem, const softly_target& target) {
  const SamplePlan plan = plan_sampling(problem, threads_for(target.threads));
  return core::text("sampling (", plan.parts > 1 ? "threads share each row" : "each thread takes whole rows",
                    "); threads: ", plan.threads, ", ", current_instruction_set().name);
}

}  // namespace

const core::Cell<core::SampleProblem> kSampling{run, explain, scratch_size<core::SampleProblem, 1>};
const core::Cell<core::DraftProblem> kDrafts{run, explain, scratch_size<core::DraftProblem, 2>};

}  // namespace softly::cpu
