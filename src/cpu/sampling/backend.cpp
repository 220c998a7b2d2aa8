#include "cpu/sampling/backend.hpp"

#include <memory>

#include "cpu/backend.hpp"
#include "cpu/instruction_set.hpp"
#include "cpu/sampling/plan.hpp"
#include "cpu/tuning.hpp"

namespace softly::cpu {

void sample(const core::SampleProblem& problem) {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a type of 0 marks an absent array
  static constexpr core::Problem kLogSoftmax{};
  const InstructionSet& set = current_instruction_set();
  const SamplePlan plan = plan_sampling(problem, get_num_threads());

  // The one allocation, and so the last thing that can throw.
  size_t space = plan.scratch_bytes() + tuning::kCacheLine;
  const auto memory = std::make_unique_for_overwrite<std::byte[]>(space);
  void* start = memory.get();
  auto* const scratch =
      static_cast<std::byte*>(std::align(tuning::kCacheLine, plan.scratch_bytes(), start, space));
  set.sample({problem, plan, kLogSoftmax, {plan.threads, Subnormals::keep}, scratch});
}

}  // namespace softly::cpu
