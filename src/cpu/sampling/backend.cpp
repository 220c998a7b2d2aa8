#include "cpu/sampling/backend.hpp"

#include "cpu/backend.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/runtime/scratch.hpp"
#include "cpu/sampling/plan.hpp"

namespace softly::cpu {

void sample(const core::SampleProblem& problem) {
  const InstructionSet& set = current_instruction_set();
  const SamplePlan plan = plan_sampling(problem, get_num_threads());

  // The one allocation, and so the last thing that can throw.
  const Scratch memory(plan.scratch_bytes());
  set.sample({problem, plan, {plan.threads, Subnormals::keep}, memory.data()});
}

}  // namespace softly::cpu
