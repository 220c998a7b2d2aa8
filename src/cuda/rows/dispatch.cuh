// Turns values that the host knows at run time into a kernel's template arguments.
#pragma once

#include "core/problem.hpp"
#include "cuda/rows/lanes.cuh"
#include "cuda/rows/tuning.hpp"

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

template <class T>
constexpr int kMostSlots = tuning::most_slots(sizeof(T));

/// Calls `body(Int<n>)` with the least power of two, from Least up, that holds `slots`. The general reader
/// has only the most.
template <class Op, int Least, class Body>
void with_slots(int slots, Body body) {
  constexpr int kMost = kMostSlots<typename Op::Element>;
  if constexpr (Least >= kMost || Op::kReader == Reader::general) {
    body(Int<kMost>{});
  } else {
    slots > Least ? with_slots<Op, 2 * Least>(slots, body) : body(Int<Least>{});
  }
}

}  // namespace softly::cuda
