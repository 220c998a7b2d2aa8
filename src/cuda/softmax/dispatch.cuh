// From run-time choices to a kernel's template arguments.
#pragma once

#include "cuda/rows/element_type.cuh"
#include "cuda/runtime/launch.hpp"
#include "cuda/softmax/backward.cuh"
#include "cuda/softmax/forward.cuh"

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

/// Calls `body(Int<n>)` for each power of two from First to Last.
template <int First, int Last, class Body>
void with_powers_of_two(Body body) {
  body(Int<First>{});
  if constexpr (First < Last) with_powers_of_two<2 * First, Last>(body);
}

/// Calls `body(Int<n>)` for each multiple of Step up to Last.
template <int Step, int Last, class Body>
void with_multiples(Body body) {
  body(Int<Last>{});
  if constexpr (Step < Last) with_multiples<Step, Last - Step>(body);
}

}  // namespace softly::cuda
