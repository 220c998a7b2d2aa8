// Picks Forward or Backward, and its element type, for a pass of softmax or its gradient.
#pragma once

#include "cuda/rows/dispatch.cuh"
#include "cuda/softmax/backward.cuh"
#include "cuda/softmax/forward.cuh"
#include "cuda/softmax/launch.hpp"

namespace softly::cuda {

/// Calls `body(op)` with the problem's operation, for reader R. Only the forward operation has a masked
/// reader.
template <Reader R, class Body>
void with_operation(const core::RowProblem& problem, Body body) {
  with_element_type(problem.array[core::kInput].dtype, [&](auto type) {
    if constexpr (R != Reader::masked) {
      if (problem.from_result()) return body(Backward<decltype(type), R>(problem));
    }
    body(Forward<decltype(type), R>(problem));
  });
}

}  // namespace softly::cuda
