// The KL and JS divergences, as an operation that the strategies can run.
#pragma once

#include "cuda/divergences/launch.hpp"
#include "cuda/divergences/row.cuh"
#include "cuda/rows/dispatch.cuh"

namespace softly::cuda::divergences {

/// Only with `Shapes` may a side have a scale or a softcap.
template <class T, bool Js, bool Shapes>
struct Divergence {
  using Element = T;
  using W = Work<T>;
  using Formulas = Arithmetic<Math<W>, Js>;
  using State = typename Formulas::State;
  using Row = DivergenceRow<Divergence>;
  static constexpr bool kJs = Js;
  static constexpr bool kShapes = Shapes;
  static constexpr Reader kReader = Reader::general;
  static constexpr bool kInRegisters = false;
  static constexpr bool kHasLayouts = false;
  static constexpr int kStreams = 2;
  static constexpr int kArrays = 2;
  static constexpr int kMerges = Js ? 2 : 1;

  Indexed<DivergenceProblem, false> problem;
  Constants<W, Js> constants;
  Values<Shaping<W>, 2> shaping;
  double factor;               // the gradient's scale / divisor
  const double* found_factor;  // the same in device memory, if only the device knows the divisor; or null
  W* row_values;  // scratch memory for the sum over the batch, where -0 marks a row left out; or null
  W inverse;      // of the temperature
  bool reduces;
  bool merges_twice;
  bool has_states;  // this launch finds no states, since each row's is known

  explicit Divergence(const DivergenceLaunch& call)
      : problem(call.problem),
        constants(problem.beta),
        shaping{{{problem.scale[0], problem.softcap[0]}, {problem.scale[1], problem.softcap[1]}}},
        factor(problem.scale[problem.side] / (problem.has_divisor ? problem.divisor : 1)),
        found_factor(call.divergence.batch.finds_divisor ? reinterpret_cast<const double*>(call.scratch)
                                                         : nullptr),
        row_values(problem.total.dtype != core::kAbsent
                       ? reinterpret_cast<W*>(call.scratch + call.divergence.batch.values_offset)
                       : nullptr),
        inverse(W(inverse_of(problem.temperature))),
        reduces(!problem.has(kGradient)),
        merges_twice(call.divergence.normalising == Normalising::first_merge),
        has_states(call.pieces.phase == Phase::finish) {}

  static SOFTLY_DEVICE W padding() { return -kInfinity<W>; }
  static SOFTLY_DEVICE State no_state() { return Formulas::empty(); }

  template <class Body>
  SOFTLY_DEVICE void with_form(Body body) const {
    body(Flag<true>{});
  }

  template <class Body>
  SOFTLY_DEVICE void with_output_type(Body body) const {
    body(T{});
  }

  [[nodiscard]] SOFTLY_DEVICE bool reads_input() const { return !reduces || !has_states; }

  [[nodiscard]] SOFTLY_DEVICE core::Span rows_to_read(int64_t /*first_row*/, int rows) const {
    return {0, reads_input() ? rows : 0};
  }
};

/// Calls `body(op)` with the call's operation.
template <bool Shapes = true, class Body>
void with_divergence(const DivergenceLaunch& call, Body body) {
  with_element_type(call.problem.array[kP].dtype, [&](auto type) {
    using T = decltype(type);
    call.problem.is_js ? body(Divergence<T, true, Shapes>(call)) : body(Divergence<T, false, Shapes>(call));
  });
}

}  // namespace softly::cuda::divergences
