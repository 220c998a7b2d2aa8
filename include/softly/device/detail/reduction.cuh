// The arithmetic of the one reduction that softmax, log_softmax and logsumexp are endings of.
#pragma once

#include <softly/detail/scale.hpp>
#include <softly/device/detail/math.cuh>
#include <softly/device/detail/warp.cuh>

namespace softly::detail::device {

/// What turns a logit into its result.
template <class W>
struct alignas(2 * sizeof(W)) SoftmaxEnding {
  W origin;  // see SoftmaxReduction::gap
  W factor;  // softmax: 1 / sum. log_softmax: -log(sum)
};

/// `State` is a SoftmaxState. `Row` derives from this, and gives its Scale as scale() and boosted(), and
/// lift() and drop(). A `Form` says whether the result is a logarithm.
///
/// The exponential flushes subnormal weights, yet a row of them can have a normal sum, which a logarithm near
/// 0 shows. So such sums are taken 2^lift times too large, more than the row's length, and then multiplied by
/// drop.
template <class State, class Row>
class SoftmaxReduction {
  using W = decltype(State::max);
  using Ending = SoftmaxEnding<W>;

 public:
  /// The log forms count the elements that equal the maximum `apart` from the sum, so that leaving one out
  /// depends on no position. softmax has no use for an exact rest, and sums them with the others.
  template <class Count>
  static SOFTLY_DEVICE void add(W term, bool apart, W& sum, Count& ties) {
    if (apart) {
      ties += 1;
    } else {
      sum += term;
    }
  }

  static SOFTLY_DEVICE State state(W max, W sum, W postscale, W ties) {
    return {max, unflushed_fma(sum, postscale, ties - 1)};
  }

  /// Finite even when the maximum is -inf, whose elements then weigh 0 rather than NaN.
  [[nodiscard]] SOFTLY_DEVICE W origin(W max) const {
    return -larger(kLowest<W>, max) * row().scale().shrink;
  }

  /// (z - max) / slope, with one rounding.
  [[nodiscard]] SOFTLY_DEVICE W gap(W logit, W origin) const {
    return row().boosted(fma(logit, row().scale().shrink, origin));
  }

  [[nodiscard]] SOFTLY_DEVICE W weight(W gap, bool prescaled) const {
    return power_of_two(gap, row().scale().slope2, prescaled ? row().prescale_log2() : 0);
  }

  /// Merges part(0), ..., part(count - 1) for every lane of the team.
  template <class StateAt>
  [[nodiscard]] SOFTLY_DEVICE State merge(Team team, int count, StateAt state_at) const {
    // Most merges have a part a lane at most, so the first is fetched once.
    const State first = team.rank() < count ? state_at(team.rank()) : State{-kInfinity<W>, 0};
    const auto each = [&](auto body) {
      body(first);
#pragma unroll 1
      for (int i = team.rank() + team.size; i < count; i += team.size) body(state_at(i));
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

  /// `empty_factor` stands in for a row with nothing above -inf.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE Ending ending(const State& total, Form logarithmic, W empty_factor) const {
    W factor = logarithmic ? -log_one_plus(total.rest) : reciprocal(1 + total.rest);
    if (isinf(total.max)) factor = total.max < 0 && !isnan(total.rest) ? empty_factor : kNan<W>;
    return {origin(total.max), factor};
  }

  /// `log_sum` is the logarithmic ending's factor, negated.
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

/// For up to `Length` logits that have no scale.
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
