// The arithmetic of online softmax: a (max, sum) state that can be merged, and from which softmax,
// log_softmax and logsumexp all follow.
#pragma once

#include <softly/detail/scale.hpp>
#include <softly/device/detail/math.cuh>
#include <softly/device/detail/warp.cuh>

namespace softly::detail::device {

/// The two numbers that turn each logit into its result, once the whole row is reduced.
template <class W>
struct alignas(2 * sizeof(W)) SoftmaxEnding {
  W origin;  // see SoftmaxReduction::gap
  W factor;  // softmax: 1 / sum. log_softmax: -log(sum)
};

/// A logit's "gap" is (z - max) / slope, and its "weight" is exp(z - max). `State` is a SoftmaxState, whose
/// sum of weights is 1 + rest. A `Form` says whether the result is a logarithm. `Row` derives from this
/// class, and gives scale(), which is a Scale, boosted(), prescale_log2() and postscale().
///
/// The exponential flushes subnormal weights, yet many of them can have a normal sum, which a logarithm near
/// 0 would show. So the log forms prescale each weight by 2^prescale_log2, which exceeds the row's length,
/// and multiply the sum by postscale = 2^-prescale_log2.
template <class State, class Row>
class SoftmaxReduction {
  using W = decltype(State::max);
  using Ending = SoftmaxEnding<W>;

 public:
  /// Adds a weight to a sum. The log forms set the ties, the elements that equal the maximum, `apart` and
  /// count them, so leaving one of them out of `rest` depends on no position. softmax does not need an
  /// accurate rest, and sums them with the others.
  template <class Count>
  static SOFTLY_DEVICE void add(W term, bool apart, W& sum, Count& ties) {
    if (apart) {
      ties += 1;
    } else {
      sum += term;
    }
  }

  /// rest = sum * postscale + ties - 1.
  static SOFTLY_DEVICE State state(W max, W sum, W postscale, W ties) {
    return {max, unflushed_fma(sum, postscale, ties - 1)};
  }

  /// -max * shrink, which gap() adds. It is finite even when the maximum is -inf, whose elements then weigh 0
  /// rather than NaN.
  [[nodiscard]] SOFTLY_DEVICE W origin(W max) const {
    return -larger(kLowest<W>, max) * row().scale().shrink;
  }

  /// (z - max) / slope, with one rounding.
  [[nodiscard]] SOFTLY_DEVICE W gap(W logit, W origin) const {
    return row().boosted(fma(logit, row().scale().shrink, origin));
  }

  /// exp(z - max), times 2^prescale_log2 if it is `prescaled`.
  [[nodiscard]] SOFTLY_DEVICE W weight(W gap, bool prescaled) const {
    return power_of_two(gap, row().scale().slope2, prescaled ? row().prescale_log2() : 0);
  }

  /// Merges state_at(0), ..., state_at(count - 1), and gives every lane of the team the result:
  ///
  ///     max      = the largest max_i
  ///     1 + rest = the sum of (1 + rest_i) * exp(max_i - max)
  ///
  /// For a state that has the maximum, the 1 is counted apart, so a small rest keeps its accuracy.
  template <class Count, class StateAt>
  [[nodiscard]] SOFTLY_DEVICE State merge(Team team, Count count, StateAt state_at) const {
    // Most merges have at most one state for each lane, so the first is fetched once.
    const State first = team.rank() < value_of(count) ? state_at(team.rank()) : State{-kInfinity<W>, 0};
    const auto each = [&](auto body) {
      body(first);
      team.deal(count, [&](int i) { body(state_at(i)); }, 1);
    };
    W max = -kInfinity<W>;
    each([&](const State& one) { max = larger(max, one.max); });
    max = team.reduce(max, Larger{});
    W sum = 0;
    W ties = 0;
    each([&](const State& one) {
      const W prescaled = (1 + one.rest) * weight(gap(one.max, origin(max)), true);
      sum = one.max == max ? unflushed_fma(one.rest, W{1}, sum)
                           : unflushed_fma(prescaled, row().postscale(), sum);
      if (one.max == max) ties += 1;
    });
    return state(max, team.reduce(sum, Plus{}), 1, team.reduce(ties, Plus{}));
  }

  /// The ending of a whole row's state. A row with nothing above -inf gets `empty_factor`, and one with +inf
  /// or a NaN gets NaN.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE Ending ending(const State& total, Form logarithmic, W empty_factor) const {
    W factor = logarithmic ? -log_one_plus(total.rest) : reciprocal(1 + total.rest);
    if (isinf(total.max)) factor = total.max < 0 && !isnan(total.rest) ? empty_factor : kNan<W>;
    return {origin(total.max), factor};
  }

  /// max + log_sum, where `log_sum` is log(1 + rest).
  [[nodiscard]] SOFTLY_DEVICE W logsumexp(const State& total, W log_sum) const {
    const bool special = isinf(total.max) && !isnan(total.rest);
    return special ? total.max
                   : fma(row().boosted(total.max * row().scale().shrink), row().scale().slope, log_sum);
  }

  /// The output for a logit.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W result(const Values<W, 1>& logit, Form logarithmic,
                                       const Ending& ending) const {
    const W below = gap(logit[0], ending.origin);
    return complete({logarithmic ? below : weight(below, false)}, logarithmic, ending);
  }

  /// The same from its gap, or for softmax its weight.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W complete(const Values<W, 1>& gap_or_weight, Form logarithmic,
                                         const Ending& ending) const {
    return logarithmic ? fma(gap_or_weight[0], row().scale().slope, ending.factor)
                       : gap_or_weight[0] * ending.factor;
  }

 private:
  SoftmaxReduction() = default;
  friend Row;

  [[nodiscard]] SOFTLY_DEVICE const Row& row() const { return static_cast<const Row&>(*this); }
};

/// The reduction for up to `Length` logits that have no scale.
template <class State, int Length>
class UnscaledReduction : public SoftmaxReduction<State, UnscaledReduction<State, Length>> {
  using W = decltype(State::max);

  static constexpr int kPrescaleLog2 = bits_in(Length);

 public:
  // Not defaulted, which would make it an aggregate.
  SOFTLY_DEVICE UnscaledReduction() {}

  static SOFTLY_DEVICE Scale<W> scale() { return split_scale<W>(1); }
  static SOFTLY_DEVICE W boosted(W value) { return value; }
  static SOFTLY_DEVICE W prescale_log2() { return kPrescaleLog2; }
  static SOFTLY_DEVICE W postscale() { return 1 / W(uint64_t{1} << kPrescaleLog2); }
};

}  // namespace softly::detail::device
