#include "cpu/sampling/backend.hpp"

#include "cpu/backend.hpp"
#include "cpu/instruction_set.hpp"
#include "cpu/sampling/plan.hpp"
#include "cpu/scratch.hpp"

namespace softly::cpu {

void sample(const core::SampleProblem& problem) {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a type of 0 marks an absent array
  static constexpr core::Problem kLogSoftmax{};
  const InstructionSet& set = current_instruction_set();
  const SamplePlan plan = plan_sampling(problem, get_num_threads());

  // The one allocation, and so the last thing that can throw.
  const Scratch memory(plan.scratch_bytes());
  set.sample({problem, plan, kLogSoftmax, {plan.threads, Subnormals::keep}, memory.data()});
}

}  // namespace softly::cpu
