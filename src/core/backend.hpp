// What the entry points ask of a back end.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/problem.hpp"

namespace softly::core {

/// The passes of one call, to run in order, and the memory in which they hand results to each other.
struct SoftmaxProblem {
  std::span<RowProblem> passes;
  size_t temporary_bytes = 0;  // a multiple of 16

  /// Points the temporary operands into `memory`, which is aligned to 16 bytes.
  void place_temporaries(std::byte* memory) const {
    for (RowProblem& pass : passes) {
      for (Array& array : pass.array) {
        if (array.temporary) array.data = memory + reinterpret_cast<uintptr_t>(array.data);
      }
    }
  }
};

/// Each function throws an Error with SOFTLY_UNAVAILABLE, and the reason, if the back end cannot run here.
struct BackendFunctions {
  /// The devices, one a line.
  std::string (*info)();

  /// Checks what the target says to this back end. Called before each of the functions below.
  void (*check)(const softly_target& target);

  /// Checks and allocates for every pass before it runs the first.
  void (*run)(const SoftmaxProblem& job, const softly_target& target);

  /// "strategy (layout); sizes". The part before the semicolon changes only at the planner's thresholds,
  /// which is how the tests find them.
  std::string (*explain)(const RowProblem& problem, const softly_target& target);

  size_t (*scratch_size)(const SoftmaxProblem& job, const softly_target& target);
};

}  // namespace softly::core
