#include "cpu/backend.hpp"

#include <cmath>
#include <memory>

#include "core/error.hpp"
#include "cpu/instruction_set.hpp"
#include "cpu/tuning.hpp"

namespace softly::cpu {
namespace {

/// A huge scale could lift a flushed difference of two elements to where it matters.
Subnormals subnormals_for(const core::Problem& problem) {
  return std::abs(problem.scale) < 0x1p60 ? Subnormals::flush : Subnormals::keep;
}

Plan plan_for(const core::Problem& problem, const InstructionSet& set) {
  return make_plan(problem, {.vector_bytes = set.vector_bytes, .threads = get_num_threads()});
}

std::string info() {
  const int threads = get_num_threads();
  return core::text(current_instruction_set().name, ", ", threads, threads == 1 ? " thread" : " threads");
}

void check(const softly_target& /*target*/) { current_instruction_set(); }

void run(const core::Problem& problem, const softly_target& /*target*/) {
  const Subnormals subnormals = subnormals_for(problem);
  const FloatMode mode(subnormals);
  const InstructionSet& set = current_instruction_set();
  const Plan plan = plan_for(problem, set);

  // The one allocation, and so the last thing that can throw. It is aligned by hand since glibc reuses
  // aligned allocations poorly, and fresh pages cost more than the call.
  const size_t bytes = plan.threads * plan.thread_bytes + plan.shared_bytes;
  size_t space = bytes + tuning::kCacheLine;
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(space);
  void* scratch = memory.get();
  std::align(tuning::kCacheLine, bytes, scratch, space);
  set.run({problem, plan, {plan.threads, subnormals}, static_cast<std::byte*>(scratch)});
}

std::string explain_call(const core::Problem& problem, const softly_target& /*target*/) {
  const FloatMode mode(subnormals_for(problem));
  const InstructionSet& set = current_instruction_set();
  return core::text(explain(plan_for(problem, set)), ", ", set.name);
}

/// The CPU takes no scratch from the caller.
size_t scratch_size(const core::Problem& /*problem*/, const softly_target& /*target*/) { return 0; }

}  // namespace

const core::BackendFunctions kBackend{info, check, run, explain_call, scratch_size};

}  // namespace softly::cpu
