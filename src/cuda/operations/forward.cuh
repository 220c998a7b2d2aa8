// softmax, log_softmax and logsumexp: endings of one mergeable reduction. So are the sink's share of a row,
// and logsumexp's gradient, which is a softmax times one number.
#pragma once

#include "cuda/operations/operation.cuh"
#include "cuda/operations/options.cuh"

namespace softly::cuda {

/// What some of a row's elements add up to: their sum of exp(z - max) is 1 + rest. Leaving one copy of the
/// maximum out keeps a small rest exact enough for log1p. `rest` is NaN if an element is.
template <class W>
struct alignas(2 * sizeof(W)) SoftmaxState {
  W max;
  W rest;
};

template <class T, Reader R>
struct Forward : OperationBase<T, R, 1> {
  using W = Work<T>;
  using State = SoftmaxState<W>;

  /// What turns an element into its result.
  struct alignas(2 * sizeof(W)) Ending {
    W origin;  // see Row::gap
    W factor;  // softmax: 1 / sum. log_softmax: -log(sum)
  };

  class Row;

  // The exponential flushes subnormal weights, yet a row of them can have a normal sum, which a logarithm
  // near 0 shows. So such sums are taken 2^lift times too large, more than the row's length, and then
  // dropped.
  W lift;
  W drop;
  W empty_factor;  // for a row with nothing above -inf
  bool logarithmic;

  explicit Forward(const core::Problem& problem)
      : OperationBase<T, R, 1>(problem),
        lift(W(64 - __builtin_clzll(problem.length | 1))),
        drop(1 / W(uint64_t{1} << int(lift))),
        empty_factor(problem.empty_is_zero ? 0 : kNan<W>),
        logarithmic(problem.operation != Operation::softmax && !problem.is_gradient()) {}

  /// The element that changes nothing.
  static SOFTLY_DEVICE W padding() { return -kInfinity<W>; }

  /// Calls `body` with the Flag that Row's functions take: whether the result is a logarithm.
  template <class Body>
  SOFTLY_DEVICE void with_form(Body body) const {
    with_flag(logarithmic, body);
  }

  /// Calls `body` with a value of the output's type.
  template <class Body>
  SOFTLY_DEVICE void with_output_type(Body body) const {
    if constexpr (sizeof(T) == 2) {
      if (this->output_type() == Dtype::f32) return body(float{});
    }
    body(T{});
  }
};

template <class T, Reader R>
class Forward<T, R>::Row {
 public:
  SOFTLY_DEVICE Row(const Forward& op, int64_t index)
      : options(op.problem, op.factors, index), op_(op), index_(index) {}

  /// With options: whether admit() would change nothing.
  [[nodiscard]] SOFTLY_DEVICE bool admits_as_is() const {
    return !options.masked() && !options.factors.rounds && options.factors.tame;
  }

  /// With options: what is reduced in place of N elements that lie inside the row's span.
  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Values<Values<W, N>, 1> admit(const Values<Values<W, N>, 1>& streams,
                                                            const ElementOptions<W, N>& elements) const {
    const Factors<W>& factors = options.factors;
    const auto logits =
        R == Reader::masked || factors.tame
            ? generate<N>(
                  [&](int i) { return fma(elements.bias[i], factors.bias, streams[0][i] * factors.x); })
            : careful_logits(streams[0], elements.bias, factors.x, factors.bias, factors.cap, factors.caps);
    return {{elements.select(logits, padding())}};
  }

  /// With options: the output outside the span.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W excluded(Form logarithmic, const Ending& ending) const {
    return R == Reader::general && op_.problem.is_gradient() ? 0 : result({padding()}, logarithmic, ending);
  }

  /// With options: whether results must go through RowOptions::finish_gradient().
  [[nodiscard]] SOFTLY_DEVICE bool needs_care(const Ending& ending) const {
    return options.needs_care(ending.factor);
  }

  /// The states of the rows that `lanes` share, from two passes over `tile`. `tile.each(f)` calls f with a
  /// Pack from each stream, for each of this thread's places.
  template <class Tile, class Lanes>
  [[nodiscard]] SOFTLY_DEVICE Values<State, Lanes::kRows> reduce(const Tile& tile, Lanes lanes) const {
    constexpr int kRows = Lanes::kRows;
    auto top = repeat<Tile::kWidth>(typename Tile::Element(padding()));
    tile.each([&](const auto& packs) { top = larger(top, packs[0]); });
    const auto max = lanes.max(widen(top));
    const auto origins = generate<kRows>([&](int r) { return origin(max[r]); });

    Values<W, Tile::kWidth> sums{};
    Values<W, kRows> ties{};
    W drop = 1;
    op_.with_form([&](auto logarithmic) {
      tile.each([&](const auto& packs) {
        const auto logits = widen(packs[0]);
        unrolled<Tile::kWidth>([&](int i) {
          const int r = i % kRows;
          add(weight(gap(logits[i], origins[r]), logarithmic), logarithmic && logits[i] == max[r], sums[i],
              ties[r]);
        });
      });
      if (logarithmic) {
        ties = lanes.sum(ties);
        drop = op_.drop;
      }
    });
    const auto sum = lanes.sum(sums);
    return generate<kRows>([&](int r) { return state(max[r], sum[r], drop, ties[r]); });
  }

  /// The state of a row in registers. It leaves there what complete() needs, so that each element takes one
  /// exponential.
  template <class Held, class Form>
  [[nodiscard]] SOFTLY_DEVICE State reduce_held(Held& held, Form logarithmic) const {
    auto& values = held.values[0];
    W max = padding();
    held.each([&](int i) { max = larger(max, values[i]); });
    max = held.lanes.max(Values<W, 1>{max})[0];
    const W from = origin(max);
    float ties = 0;
    const W sum = held.sum([&](int i, W& partial) {
      const bool apart = logarithmic && values[i] == max;
      const W below = gap(values[i], from);
      const W term = weight(below, logarithmic);
      add(term, apart, partial, ties);
      values[i] = logarithmic ? below : term;
    });
    return logarithmic ? state(max, sum, op_.drop, held.lanes.sum(Values<W, 1>{W(ties)})[0])
                       : state(max, sum, 1, 0);
  }

  /// Merges part(0), ..., part(count - 1) for every lane of the team.
  template <class Part>
  [[nodiscard]] SOFTLY_DEVICE State merge(Team team, int count, Part part) const {
    // Most merges have a part a lane at most, so the first is fetched once.
    const State first = team.rank() < count ? part(team.rank()) : State{padding(), 0};
    const auto each = [&](auto body) {
      body(first);
#pragma unroll 1
      for (int i = team.rank() + team.size; i < count; i += team.size) body(part(i));
    };
    W max = padding();
    each([&](const State& one) { max = larger(max, one.max); });
    max = team.reduce(max, Larger{});
    W sum = 0;
    W ties = 0;
    each([&](const State& one) {
      const W scaled = (1 + one.rest) * weight(gap(one.max, origin(max)), true) * op_.drop;
      sum += one.max == max ? one.rest : scaled;
      if (one.max == max) ties += 1;
    });
    return state(max, team.reduce(sum, Plus{}), 1, team.reduce(ties, Plus{}));
  }

  /// Ends the reduction. The one thread that is the row's `owner` writes what has one value a row.
  template <class Form>
  SOFTLY_DEVICE Ending finish(State total, Form logarithmic, bool owner) const {
    if constexpr (R == Reader::general) total = with_sink(total);
    W factor = logarithmic ? -log_one_plus(total.rest) : reciprocal(1 + total.rest);
    if (logarithmic && op_.reduces && owner) write_reduction(total, -factor);
    if (isinf(total.max)) factor = total.max < 0 && !isnan(total.rest) ? op_.empty_factor : kNan<W>;
    if (R != Reader::masked && !logarithmic && op_.problem.has(core::kUpstream)) {
      // Lanes without a row may ask too.
      factor *= W(core::row_real(op_.problem, core::kUpstream, min(index_, op_.problem.rows - 1), 1) *
                  options.factors.gradient);
    }
    return {origin(total.max), factor};
  }

  /// The output for one value from each stream.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W result(const Values<W, 1>& logit, Form logarithmic,
                                       const Ending& ending) const {
    const W below = gap(logit[0], ending.origin);
    return complete({logarithmic ? below : weight(below, false)}, logarithmic, ending);
  }

  /// The output for what reduce_held() left in each stream.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W complete(const Values<W, 1>& left, Form logarithmic,
                                         const Ending& ending) const {
    return logarithmic ? fma(left[0], scale().slope, ending.factor) : left[0] * ending.factor;
  }

  OptionsOf<W, R> options;

 private:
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

  static SOFTLY_DEVICE State state(W max, W sum, W drop, W ties) { return {max, fma(sum, drop, ties - 1)}; }

  /// Finite even when the maximum is -inf, whose elements then weigh 0 rather than NaN.
  [[nodiscard]] SOFTLY_DEVICE W origin(W max) const { return -larger(kLowest<W>, max) * scale().shrink; }

  [[nodiscard]] SOFTLY_DEVICE W boosted(W value) const {
    return R == Reader::general ? value * scale().boost : value;
  }

  /// (z - max) / slope, with one rounding.
  [[nodiscard]] SOFTLY_DEVICE W gap(W logit, W origin) const {
    return boosted(fma(logit, scale().shrink, origin));
  }

  [[nodiscard]] SOFTLY_DEVICE W weight(W gap, bool lifted) const {
    return power_of_two(gap, scale().slope2, lifted ? op_.lift : 0);
  }

  /// The state of the whole row: a bad scale spoils it, and the sink joins it.
  [[nodiscard]] SOFTLY_DEVICE State with_sink(State total) const {
    if (options.factors.bad()) total.rest = kNan<W>;
    const W sink = options.sink();
    if (sink == padding()) return total;
    const State own = isnan(sink) ? State{padding(), sink} : State{sink, 0};
    return merge(Team{1}, 2, [&](int i) { return i == 0 ? total : own; });
  }

  SOFTLY_DEVICE void write_reduction(const State& total, W log_sum) const {
    const bool special = isinf(total.max) && !isnan(total.rest);
    W value = special ? total.max : fma(boosted(total.max * scale().shrink), scale().slope, log_sum);
    if (op_.problem.pass == core::Pass::log_total) value = special ? kNan<W> : log_sum;
    if constexpr (R == Reader::general) {
      if (op_.problem.pass == core::Pass::sink_share) {
        const W share = weight(gap(options.sink(), origin(total.max)), false) * reciprocal(1 + total.rest);
        value = options.sink() == padding() ? 0 : total.max == kInfinity<W> ? kNan<W> : share;
      }
    }
    op_.with_output_type([&](auto type) {
      *row_start<decltype(type)>(op_.problem, core::kOutput, index_) = decltype(type)(value);
    });
  }

  [[nodiscard]] SOFTLY_DEVICE const detail::Scale<W>& scale() const { return options.factors.gap; }

  const Forward& op_;
  int64_t index_;
};

}  // namespace softly::cuda
