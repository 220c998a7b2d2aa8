// Picks Forward or Backward, and its element type, for a pass of softmax or its gradient.
#pragma once

#include "cuda/rows/dispatch.cuh"
#include "cuda/softmax/backward.cuh"
#include "cuda/softmax/forward.cuh"
#include "cuda/softmax/launch.hpp"

namespace softly::cuda {

/// Calls `body(op)` with the problem's operation, for reader R.
template <Reader R, bool Short = R == Reader::usual, class Body>
void with_operation(const core::RowProblem& problem, Body body) {
  with_element_type(problem.array[core::kInput].dtype, [&](auto type) {
    problem.from_result() ? body(Backward<decltype(type), R, Short>(problem))
                          : body(Forward<decltype(type), R, Short>(problem));
  });
}

/// Launches a strategy that holds rows in registers.
template <class Shape>
void launch_in_registers(const Shape& shape, const SoftmaxLaunch& call) {
  const auto launch_with = [&](const auto& op) { launch(op, shape, call); };
  if (call.plan.reader == Reader::plain) return with_operation<Reader::plain>(call.problem, launch_with);
  if (call.plan.reader == Reader::usual) return with_operation<Reader::usual>(call.problem, launch_with);
  with_operation<Reader::general>(call.problem, launch_with);
}

}  // namespace softly::cuda
