// What every operation is to the strategies. An operation is a kernel's argument, and says what is read,
// reduced and written; a strategy says how a row reaches the threads.
//
// Beside what stands here, an operation has a State and an Ending, `padding()`, `with_form`,
// `with_output_type`, and a class Row with reduce, reduce_held, merge, finish, result and complete. A Row
// with options also has `options`, apply_options and excluded. forward.cuh describes each.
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

  // A launch takes longer the more arguments it has, so the plain form leaves the options' arrays out.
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
