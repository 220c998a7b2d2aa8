// Plans the passes of a softmax or its gradient, and runs them in one allocation.
#include <algorithm>
#include <cmath>

#include "core/backend.hpp"
#include "core/error.hpp"
#include "core/softmax/problem.hpp"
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

/// The passes take turns with one scratch. `first` is the plan of the first, which is mostly the only one.
size_t bytes_for_passes(const core::SoftmaxProblem& call, const Machine& machine, const SoftmaxPlan& first) {
  const auto bytes_of = [](const SoftmaxPlan& plan) {
    return plan.threads * plan.thread_bytes + plan.shared_bytes;
  };
  size_t bytes = bytes_of(first);
  for (const core::RowProblem& pass : call.passes.subspan(1))
    bytes = std::max(bytes, bytes_of(make_plan(pass, machine)));
  return bytes;
}

size_t scratch_size(const core::SoftmaxProblem& call, const softly_target& target) {
  const Machine machine = machine_for(target);
  return Scratch::size_for(bytes_for_passes(call, machine, make_plan(call.passes[0], machine)) +
                           call.temporary_bytes);
}

void run(const core::SoftmaxProblem& call, const softly_target& target) {
  const Subnormals subnormals = subnormals_for(call.passes);
  const FloatMode mode(subnormals);
  const InstructionSet& set = current_instruction_set();
  const Machine machine = machine_for(target);
  SoftmaxPlan plan = make_plan(call.passes[0], machine);
  const size_t scratch_bytes = bytes_for_passes(call, machine, plan);

  // This is the last thing that can throw.
  const Scratch memory(scratch_bytes + call.temporary_bytes, target);
  std::byte* const scratch = memory.data();
  call.place_temporaries(scratch + scratch_bytes);

  for (size_t pass = 0; pass < call.passes.size(); ++pass) {
    if (pass > 0) plan = make_plan(call.passes[pass], machine);
    run_kernels(set, SoftmaxJob{call.passes[pass], plan, {plan.threads, subnormals}, scratch});
  }
}

std::string explain_call(const core::SoftmaxProblem& call, const softly_target& target) {
  const InstructionSet& set = current_instruction_set();
  return core::text(explain(make_plan(call.passes[call.main], machine_for(target))), ", ", set.name,
                    call.other_passes());
}

}  // namespace

const core::Cell<core::SoftmaxProblem> kSoftmax{run, explain_call, scratch_size};

}  // namespace softly::cpu
