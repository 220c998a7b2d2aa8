#include "cpu/backend.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/runtime/scratch.hpp"

namespace softly::cpu {
namespace {

/// A huge scale could lift a flushed difference of two elements to where it matters, and any scale above 1 a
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

std::string info() {
  const int threads = get_num_threads();
  return core::text(current_instruction_set().name, ", ", threads, threads == 1 ? " thread" : " threads");
}

void check(const softly_target& /*target*/) { current_instruction_set(); }

void run(const core::SoftmaxProblem& job, const softly_target& /*target*/) {
  const Subnormals subnormals = subnormals_for(job.passes);
  const FloatMode mode(subnormals);
  const InstructionSet& set = current_instruction_set();
  const Machine machine = machine_for(set);

  // The passes take turns with one scratch. Planning them backwards leaves the plan of the first, which is
  // mostly the only one.
  SoftmaxPlan plan{};
  size_t scratch_bytes = 0;
  for (size_t pass = job.passes.size(); pass-- > 0;) {
    plan = make_plan(job.passes[pass], machine);
    scratch_bytes = std::max(scratch_bytes, plan.threads * plan.thread_bytes + plan.shared_bytes);
  }

  // The one allocation, and so the last thing that can throw.
  const Scratch memory(scratch_bytes + job.temporary_bytes);
  std::byte* const scratch = memory.data();
  job.place_temporaries(scratch + scratch_bytes);

  for (size_t pass = 0; pass < job.passes.size(); ++pass) {
    if (pass > 0) plan = make_plan(job.passes[pass], machine);
    set.run({job.passes[pass], plan, {plan.threads, subnormals}, scratch});
  }
}

std::string explain_call(const core::RowProblem& problem, const softly_target& /*target*/) {
  const FloatMode mode(Subnormals::keep);
  const InstructionSet& set = current_instruction_set();
  return core::text(explain(make_plan(problem, machine_for(set))), ", ", set.name);
}

/// The CPU takes no scratch from the caller.
size_t scratch_size(const core::SoftmaxProblem& /*job*/, const softly_target& /*target*/) { return 0; }

}  // namespace

const core::BackendFunctions kBackend{info, check, run, explain_call, scratch_size};

}  // namespace softly::cpu
