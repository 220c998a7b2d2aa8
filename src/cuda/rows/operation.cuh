// What the strategies expect of an operation. An operation is a kernel's argument, and says what is read,
// reduced and written. A strategy says how a row reaches the threads. An operation has:
//
//   kStreams             how many inputs have an element at each position: x alone, or y and dy
//   State                the mergeable summary of some of a row
//   Ending               the few numbers that turn each element into its result, once the row is reduced
//   padding()            an element that changes no state
//   with_form(f)         calls f with the form: a Flag that says whether the result is a logarithm
//   with_output_type(f)  calls f with a value of the output's type
//   Row(op, index)       the arithmetic of one row
//
// A Row has:
//
//   reduce, reduce_held  elements -> State; reduce_held leaves intermediate values in the registers
//   merge                States -> State
//   finish               State -> Ending; it also writes any output that has one value a row
//   result, complete     an element, or its intermediate value, and the Ending -> the element's result
//
// With options it also has `options`, apply_options, options_change_nothing, excluded and needs_fix_up.
// Softmax's Forward describes each.
#pragma once

#include <algorithm>

#include "cuda/rows/factors.cuh"
#include "cuda/rows/lanes.cuh"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {

template <class T, Reader R, int Streams>
struct OperationBase {
  using Element = T;
  using W = Work<T>;
  static constexpr Reader kReader = R;
  static constexpr bool kOptions = R != Reader::plain;
  static constexpr int kStreams = Streams;

  // A launch takes longer the more arguments it has, so the plain reader leaves the options' arrays out.
  core::BasicRowProblem<kOptions ? core::kOperandCount : core::kPlainOperandCount> problem;
  Factors<W> factors;
  AddressRange readable[Streams];
  bool reduces;

  explicit OperationBase(const core::RowProblem& whole)
      : factors(whole, rounds_logits(whole), whole.scale, whole.bias_scale), reduces(whole.reduces()) {
    static_cast<core::Settings&>(problem) = whole;
    problem.length = whole.length;
    problem.rows = whole.rows;
    problem.inner = whole.inner;
    problem.axis_rank = whole.axis_rank;
    problem.rank = whole.rank;
    problem.evenly_spaced = whole.evenly_spaced;
    std::copy_n(whole.array, std::size(problem.array), problem.array);
    for (int d = 0; d < whole.rank; ++d) {
      problem.dims[d].extent = whole.dims[d].extent;
      std::copy_n(whole.dims[d].stride, std::size(problem.array), problem.dims[d].stride);
    }
    for (int s = 0; s < Streams; ++s) readable[s] = address_range(whole, input(s));
  }

  static SOFTLY_INLINE core::Operand input(int stream) {
    return stream == 0 ? core::kInput : core::kUpstream;
  }

  [[nodiscard]] SOFTLY_DEVICE Dtype output_type() const { return problem.array[core::kOutput].dtype; }
};

}  // namespace softly::cuda
