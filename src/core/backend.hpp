// What the entry points ask of a back end.
#pragma once

#include <string>

#include "core/problem.hpp"

namespace softly::core {

/// Each function throws an Error with SOFTLY_UNAVAILABLE, and the reason, if the back end cannot run here.
struct BackendFunctions {
  /// The devices, one a line.
  std::string (*info)();

  /// Checks what the target says to this back end. Called before each of the functions below.
  void (*check)(const softly_target& target);

  void (*run)(const Problem& problem, const softly_target& target);

  /// "strategy (layout); sizes". The part before the semicolon changes only at the planner's thresholds,
  /// which is how the tests find them.
  std::string (*explain)(const Problem& problem, const softly_target& target);

  size_t (*scratch_size)(const Problem& problem, const softly_target& target);
};

}  // namespace softly::core
