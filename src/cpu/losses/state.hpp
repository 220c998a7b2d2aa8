// A loss's state for one row: log_softmax's online softmax, with the further sums that entropy and label
// smoothing need. StateField lists its elements, and defines u and t.
#pragma once

#include "cpu/losses/group.hpp"
#include "cpu/rows/operations.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

/// The mergeable fields, which are those before kStatePicked.
template <class W>
using LossState = Bundle<W, kStatePicked>;

/// t = (u - max) * rate, the base-2 logarithm of a weight. It is kept finite, so that its product with a
/// weight of 0 is 0.
template <class V>
SOFTLY_INLINE V exponent_of(V u, V max, V rate) {
  return larger(splat(LaneOf<V>(-4 * Format<LaneOf<V>>::kBias)), (u - max) * rate);
}

/// The operation that sums a piece's weights 2^t and its ties, and with kWithMoment t * 2^t too. All lanes
/// have one rate.
template <class W, bool kWithMoment>
struct Weights : LogSoftmax<W> {
  using Base = LogSoftmax<W>;
  using Sums = Bundle<W, kWithMoment ? 3 : 2>;

  struct State {
    Vec<W> max;
    Sums sums;
  };

  SOFTLY_INLINE explicit Weights(W rate) : Base(kNoOptions) { this->numbers.at[kRate] = rate; }

  [[nodiscard]] SOFTLY_INLINE Sums terms(Vec<W> u, Vec<W> max) const {
    const auto [weight, tie] = Base::terms(u, max).at;
    if constexpr (kWithMoment) {
      return {weight, tie, weight * exponent_of(u, max, this->number(kRate))};
    } else {
      return {weight, tie};
    }
  }
};

/// The operation that sums (u - max) * w and w for label smoothing, from pairs of u and the class weight w.
template <class Real>
struct Gaps {
  using W = Real;
  using V = Vec<W>;
  using Sums = Bundle<W, 2>;
  static constexpr bool kKeepsTerms = false;

  [[nodiscard]] SOFTLY_INLINE Sums terms(const Bundle<W, 2>& pair, V max) const {
    return {(pair.at[0] - max) * pair.at[1], pair.at[1]};
  }
};

/// Merges states, in a MergeTree or across the shards of a vocabulary.
template <class W>
class Merger : LogSoftmax<W, true> {
 public:
  using State = LossState<W>;

  SOFTLY_INLINE explicit Merger(Vec<W> rate) : Base(kNoOptions) {
    this->numbers.at[kBoost] = splat<W>(1);
    this->numbers.at[kRate] = rate;
  }

  [[nodiscard, gnu::noinline]] LossState<W> merge(const LossState<W>& a, const LossState<W>& b) const {
    const auto both = Base::merge(softmax_state(a), softmax_state(b));
    const auto a_leads = a.at[kStateMax] > b.at[kStateMax];
    const LossState<W> other = LossState<W>::of([&](int i) { return a_leads ? b.at[i] : a.at[i]; });
    const Vec<W> other_max = other.at[kStateMax];

    // Against the new maximum, each t and each u - max of the other state falls by the same amount.
    const Vec<W> other_total = other.at[kStateWeights] * Base::kUndoPrescale + other.at[kStateTies];
    const Vec<W> other_moment = other.at[kStateMoment] * Base::kUndoPrescale +
                                other_total * exponent_of(other_max, both.max, this->number(kRate));
    LossState<W> sum = a + b;
    sum.at[kStateMax] = both.max;
    sum.at[kStateRate] = this->number(kRate);
    sum.at[kStateWeights] = both.sums.at[0];
    sum.at[kStateTies] = both.sums.at[1];
    sum.at[kStateMoment] = (a_leads ? a.at[kStateMoment] : b.at[kStateMoment]) +
                           other_moment * this->weight(other_max, both.max);
    sum.at[kStateGaps] +=
        other.at[kStateMass] == 0 ? Vec<W>{} : other.at[kStateMass] * (other_max - both.max);
    return sum;
  }

  SOFTLY_INLINE static typename LogSoftmax<W, true>::State softmax_state(const LossState<W>& state) {
    return {state.at[kStateMax], {state.at[kStateWeights], state.at[kStateTies]}};
  }

 private:
  using Base = LogSoftmax<W, true>;
};

/// The states of a group's rows.
template <class W>
struct States {
  Numbers<W> field[kStatePicked];

  [[nodiscard]] SOFTLY_INLINE LossState<W> lanes(int64_t r) const {
    return LossState<W>::of([&](int i) { return field[i].lanes(r); });
  }

  SOFTLY_INLINE void set_lanes(int64_t r, const LossState<W>& state) {
    for_each_index<kStatePicked>([&](int i) { field[i].set_lanes(r, state.at[i]); });
  }

  void read(const Group<W>& group, Operand operand, int64_t shift = 0) {
    group.read_lists(operand, field, shift);
  }

  void write(const Group<W>& group) { group.write_lists(kToState, field); }
};

/// The distribution that a state describes, with a row in each lane. Only a result that needs the logarithm
/// computes it.
template <class W>
class Distribution : LogSoftmax<W, true> {
 public:
  using V = Vec<W>;

  /// Each sink is -inf, or else NaN, which makes every result NaN.
  SOFTLY_INLINE Distribution(const LossState<W>& state, const Bundle<W, kRowNumberCount>& row_numbers)
      : Base(kNoOptions), state_(state) {
    this->numbers = row_numbers;
    const V sink = this->number(kSinkLogit);
    state_.at[kStateWeights] = sink == -kInfinity<W> ? state.at[kStateWeights] : sink;
  }

  [[nodiscard]] SOFTLY_INLINE V logprob(V u) const { return this->result(ending(), u); }

  [[nodiscard]] SOFTLY_INLINE V logsumexp() const {
    Logsumexp<W, true> operation(kNoOptions);
    operation.numbers = this->numbers;
    return operation.result(Merger<W>::softmax_state(state_));
  }

  /// The mean of max - z under the distribution: -sum(t * 2^t) / log2(e) / total.
  [[nodiscard]] SOFTLY_INLINE V mean_gap() const {
    return state_.at[kStateMoment] * (-Base::kUndoPrescale / kLog2e<W>) / total();
  }

  /// -sum(p * log(p)) = mean_gap() + log(total).
  [[nodiscard]] SOFTLY_INLINE V entropy() const { return mean_gap() - ending().at[1]; }

  /// The sum of each class's log-probability times its class weight.
  [[nodiscard]] SOFTLY_INLINE V weighted_logprobs() const {
    const V gaps = state_.at[kStateGaps] * this->number(kShrink) * this->number(kSlope);
    return multiply_add(state_.at[kStateMass], ending().at[1], gaps);
  }

  /// The sum of 2^t, less 1, without the cancellation. It is NaN where the log-probabilities are.
  [[nodiscard]] SOFTLY_INLINE V excess() const {
    const V excess = state_.at[kStateWeights] * Base::kUndoPrescale + (state_.at[kStateTies] - 1);
    const V unless_empty = state_.at[kStateWeights] + state_.at[kStateTies] == 0 ? splat(kNan<W>) : excess;
    return state_.at[kStateMax] == kInfinity<W> ? splat(kNan<W>) : unless_empty;
  }

  [[nodiscard]] SOFTLY_INLINE V total() const { return excess() + 1; }

  [[nodiscard]] SOFTLY_INLINE V exponent(V u) const {
    return exponent_of(u, state_.at[kStateMax], this->number(kRate));
  }

 private:
  using Base = LogSoftmax<W, true>;

  [[nodiscard]] SOFTLY_INLINE typename Base::Ending ending() const {
    return this->ending_of_all(Merger<W>::softmax_state(state_));
  }

  LossState<W> state_;
};

}  // namespace softly::cpu::SOFTLY_ISA::losses
