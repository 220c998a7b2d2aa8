// Turns values that the host knows at run time into a kernel's template arguments.
#pragma once

#include "core/problem.hpp"
#include "cuda/rows/lanes.cuh"

namespace softly::cuda {

/// Calls `body(T{})`, where T is the type that kernels use for `dtype`.
template <class Body>
void with_element_type(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::f16: return body(__half{});
    case Dtype::bf16: return body(__nv_bfloat16{});
    case Dtype::f32: return body(float{});
    default: return body(double{});
  }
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
