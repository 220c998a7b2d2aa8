// Plans the passes of a softmax or its gradient, and runs them in one allocation.
#include <algorithm>
#include <cmath>

#include "core/backend.hpp"
#include "core/error.hpp"
#include "core/softmax/problem.hpp"
#include "cpu/backend.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/runtime/scratch.hpp"
#include "cpu/softmax/plan.hpp"

namespace softly::cpu {
namespace {

/// A huge scale could magnify a flushed difference of two elements until it matters, and any scale above 1 a
/// flushed gradient.
bool needs_subnormals(const core::RowProblem& problem) {
  if (problem.pass == core::Pass::sum) return false;
  return problem.has(core::kScale) || std::abs(problem.scale) > (problem.is_gradient() ? 1 : 0x1p60);
}

Subnormals subnormals_for(std::span<const core::RowProblem> passes) {
  return std::ranges::any_of(passes, needs_subnormals) ? Subnormals::keep : Subnormals::flush;
}

Machine machine_for(const InstructionSet& set) {
  return {.vector_bytes = set.vector_bytes, .threads = get_num_threads()};
}

void run(const core::SoftmaxProblem& call, const softly_target& /*target*/) {
  const Subnormals subnormals = subnormals_for(call.passes);
  const FloatMode mode(subnormals);
  const InstructionSet& set = current_instruction_set();
  const Machine machine = machine_for(set);

  // The passes take turns with one scratch. Planning them backwards leaves the plan of the first, which is
  // mostly the only one.
  SoftmaxPlan plan{};
  size_t scratch_bytes = 0;
  for (size_t pass = call.passes.size(); pass-- > 0;) {
    plan = make_plan(call.passes[pass], machine);
    scratch_bytes = std::max(scratch_bytes, plan.threads * plan.thread_bytes + plan.shared_bytes);
  }

  // The one allocation, and so the last thing that can throw.
  const Scratch memory(scratch_bytes + call.temporary_bytes);
  std::byte* const scratch = memory.data();
  call.place_temporaries(scratch + scratch_bytes);

  for (size_t pass = 0; pass < call.passes.size(); ++pass) {
    if (pass > 0) plan = make_plan(call.passes[pass], machine);
    run_kernels(set, SoftmaxJob{call.passes[pass], plan, {plan.threads, subnormals}, scratch});
  }
}

std::string explain_call(const core::SoftmaxProblem& call, const softly_target& /*target*/) {
  const InstructionSet& set = current_instruction_set();
  return core::text(explain(make_plan(call.passes[call.main], machine_for(set))), ", ", set.name,
                    call.other_passes());
}

}  // namespace

const core::Cell<core::SoftmaxProblem> kSoftmax{run, explain_call};

}  // namespace softly::cpu
