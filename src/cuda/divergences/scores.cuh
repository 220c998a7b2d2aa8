// What one row of a divergence does beside passing over its classes: its options, its states and its results.
#pragma once

#include "core/divergences/arithmetic.hpp"
#include "cuda/divergences/shaping.cuh"
#include "cuda/rows/operation.cuh"
#include "cuda/rows/pieces.cuh"

namespace softly::cuda::divergences {

using namespace core::divergence;

/// The states state_at(0), ..., state_at(count - 1), dealt to a team's lanes, as Arithmetic::merged() takes
/// them.
template <class W, class Count, class StateAt>
struct DealtStates {
  Team team;
  Count count;
  StateAt state_at;

  template <class Field>
  [[nodiscard]] SOFTLY_DEVICE W max(Field field) const {
    return reduce(field, -kInfinity<W>, Larger{});
  }
  template <class Field>
  [[nodiscard]] SOFTLY_DEVICE W sum(Field field) const {
    return reduce(field, 0, Plus{});
  }

 private:
  template <class Field, class Combine>
  SOFTLY_DEVICE W reduce(Field field, W result, Combine combine) const {
    team.deal(count, [&](int i) { result = combine(result, field(state_at(i))); });
    return team.reduce(result, combine);
  }
};

template <class Op>
class Scores {
  using W = typename Op::W;
  using Formulas = typename Op::Formulas;
  using State = typename Op::State;

 public:
  SOFTLY_DEVICE Scores(const Op& op, int64_t index)
      : op_(op),
        index_(index),
        counts_(op.problem.counts(index)),
        inverse_(op.problem.has(kTemperature)
                     ? W(inverse_of(core::row_real(op.problem, kTemperature, index, 1)))
                     : op.inverse),
        formulas_(op.constants, inverse_) {}

  [[nodiscard]] SOFTLY_DEVICE core::Span span() const { return {0, is_read() ? op_.problem.length : 0}; }

  SOFTLY_DEVICE void prepare(Team /*team*/) const {}

  [[nodiscard]] SOFTLY_DEVICE State earlier_state(const Pieces& pieces) const {
    return op_.problem.known == Known::everything ? stored(kFromState) : merged_state<State>(pieces, index_);
  }

  template <class Count, class StateAt>
  [[nodiscard]] SOFTLY_DEVICE State merge(Team team, Count count, StateAt state_at) const {
    return formulas_.merged(DealtStates<W, Count, StateAt>{team, count, state_at});
  }

  /// Writes all that a row has one of.
  SOFTLY_DEVICE void write_reduction(State total) const {
    const auto& problem = op_.problem;
    if (!problem.scores) total.at[kTotal] = kNan<W>;
    if (problem.has(kEarlierState))
      total = formulas_.merged(typename Formulas::Both{stored(kEarlierState), total});
    total = completed(total);
    if (problem.has(kToState)) {
      if (!counts_) total = Op::no_state();
      W* const fields = first_field(kToState);
      unrolled<kStateLength>([&](int i) { fields[i * problem.step[kToState]] = total.at[i]; });
    }
    const W value = counts_ ? Formulas::value(total) : 0;
    if (problem.has(kValue)) *first_field(kValue) = value;
    if (op_.row_values) op_.row_values[index_] = counts_ ? value : W(-0.0);
  }

 protected:
  [[nodiscard]] SOFTLY_DEVICE bool is_read() const { return counts_ && op_.reads_input(); }

  [[nodiscard]] SOFTLY_DEVICE State stored(core::Operand operand) const {
    const W* const fields = first_field(operand);
    State state;
    unrolled<kStateLength>([&](int i) { state.at[i] = fields[i * op_.problem.step[operand]]; });
    return state;
  }

  [[nodiscard]] SOFTLY_DEVICE bool knows_normalisers() const {
    return Op::kJs && op_.problem.known == Known::normalisers;
  }

  [[nodiscard]] SOFTLY_DEVICE State completed(const State& total) const {
    return knows_normalisers() ? Formulas::with_normalisers(total, stored(kFromState)) : total;
  }

  /// Calls `body(side, row)` with the side of the gradient as an Int, and with what the formulas need for it.
  template <class Body>
  SOFTLY_DEVICE void with_gradient(const State& total, Body body) const {
    const auto& problem = op_.problem;
    const double upstream = core::row_real(problem, kValueGradient, index_, problem.upstream);
    const W chain = W(upstream * (op_.found_factor ? *op_.found_factor : op_.factor)) * inverse_;
    const auto row = formulas_.gradient_of(completed(total), problem.side, chain);
    problem.side == 0 ? body(Int<0>{}, row) : body(Int<1>{}, row);
  }

  const Op& op_;
  int64_t index_;
  bool counts_;
  W inverse_;
  Formulas formulas_;

 private:
  [[nodiscard]] SOFTLY_DEVICE W* first_field(core::Operand operand) const {
    return static_cast<W*>(op_.problem.array[operand].data) + op_.problem.row_offset(operand, index_);
  }
};

}  // namespace softly::cuda::divergences
