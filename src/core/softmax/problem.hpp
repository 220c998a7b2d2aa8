// A checked call of softmax's family as a back end sees it.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "core/problem.hpp"

namespace softly::core {

/// The passes of one call, to run in order, and the memory in which they hand results to each other. Only a
/// gradient has more than one.
struct SoftmaxProblem {
  std::span<RowProblem> passes;  // at least one
  size_t main = 0;               // the pass whose plan explain() reports
  size_t temporary_bytes = 0;    // a multiple of 16

  /// Points the temporary operands into `memory`, which is aligned to 16 bytes.
  void place_temporaries(std::byte* memory) const {
    for (RowProblem& pass : passes) {
      for (Array& array : pass.array) {
        if (array.temporary) array.data = memory + reinterpret_cast<uintptr_t>(array.data);
      }
    }
  }

  /// What follows the explanation of the main pass.
  [[nodiscard]] std::string other_passes() const {
    return passes.size() > 1 ? ", one of " + std::to_string(passes.size()) + " passes" : "";
  }
};

}  // namespace softly::core
