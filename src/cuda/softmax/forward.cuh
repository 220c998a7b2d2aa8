// softmax, log_softmax and logsumexp, as an operation that any strategy can run. All three are endings of
// online softmax's mergeable (max, sum) reduction. So are the sink's share of a row, and logsumexp's
// gradient, which is a softmax times one number.
#pragma once

#include <softly/device/state.cuh>

#include "cuda/rows/operation.cuh"
#include "cuda/rows/options.cuh"

namespace softly::cuda {

template <class T, Reader R>
struct Forward : OperationBase<T, R, 1> {
  using W = Work<T>;
  using State = softly::device::SoftmaxState<W>;
  using Ending = SoftmaxEnding<W>;

  class Row;

  W prescale_log2;  // see SoftmaxReduction
  W postscale;
  W empty_factor;  // for a row with nothing above -inf
  bool logarithmic;

  explicit Forward(const core::RowProblem& problem)
      : OperationBase<T, R, 1>(problem),
        prescale_log2(W(64 - __builtin_clzll(problem.length | 1))),
        postscale(1 / W(uint64_t{1} << int(prescale_log2))),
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
class Forward<T, R>::Row : public SoftmaxReduction<State, Row> {
  using Base = SoftmaxReduction<State, Row>;
  using Base::add;
  using Base::gap;
  using Base::origin;
  using Base::state;
  using Base::weight;
  friend Base;

 public:
  using Base::merge;
  using Base::result;

  SOFTLY_DEVICE Row(const Forward& op, int64_t index)
      : options(op.problem, op.factors, index), op_(op), index_(index) {}

  /// With options: whether apply_options() would change nothing.
  [[nodiscard]] SOFTLY_DEVICE bool options_change_nothing() const {
    return !options.masked() && !options.factors.rounds && options.factors.ordinary;
  }

  /// With options: the held logits of N elements that lie inside the row's span, or -inf where `where`
  /// excludes.
  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Values<Values<W, N>, 1> apply_options(
      const Values<Values<W, N>, 1>& streams, const ElementOptions<W, N>& elements) const {
    const Factors<W>& factors = options.factors;
    const auto logits =
        R == Reader::masked || factors.ordinary
            ? generate<N>(
                  [&](int i) { return fma(elements.bias[i], factors.bias, streams[0][i] * factors.x); })
            : guarded_logits(streams[0], elements.bias, factors.x, factors.bias, factors.cap, factors.caps);
    return {{elements.select(logits, padding())}};
  }

  /// With options: the output outside the span.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W excluded(Form logarithmic, const Ending& ending) const {
    return R == Reader::general && op_.problem.is_gradient() ? 0 : result({padding()}, logarithmic, ending);
  }

  /// With options: whether results must go through RowOptions::fix_up_gradient().
  [[nodiscard]] SOFTLY_DEVICE bool needs_fix_up(const Ending& ending) const {
    return options.needs_fix_up(ending.factor);
  }

  /// The states of the rows that `lanes` share, from two passes over `part`: one for the maximum, and one for
  /// the sum. `part.each(f)` calls f with each of this thread's packs, one from each stream.
  template <class Part, class Lanes>
  [[nodiscard]] SOFTLY_DEVICE Values<State, Lanes::kRows> reduce(const Part& part, Lanes lanes) const {
    constexpr int kRows = Lanes::kRows;
    auto top = repeat<Part::kWidth>(typename Part::Element(padding()));
    part.each([&](const auto& packs) { top = larger(top, packs[0]); });
    const auto max = lanes.max(widen(top));
    const auto origins = generate<kRows>([&](int r) { return origin(max[r]); });

    Values<W, Part::kWidth> sums{};
    Values<W, kRows> ties{};
    W unit = 1;
    op_.with_form([&](auto logarithmic) {
      part.each([&](const auto& packs) {
        const auto logits = widen(packs[0]);
        unrolled<Part::kWidth>([&](int i) {
          const int r = i % kRows;
          add(weight(gap(logits[i], origins[r]), logarithmic), logarithmic && logits[i] == max[r], sums[i],
              ties[r]);
        });
      });
      if (logarithmic) {
        ties = lanes.sum(ties);
        unit = postscale();
      }
    });
    const auto sum = lanes.sum(sums);
    return generate<kRows>([&](int r) { return state(max[r], sum[r], unit, ties[r]); });
  }

  /// The state of a row in registers. It replaces each logit with its weight, or for a logarithm with its
  /// gap, so that complete() needs no second exponential.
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
    return logarithmic ? state(max, sum, postscale(), held.lanes.sum(Values<W, 1>{W(ties)})[0])
                       : state(max, sum, 1, 0);
  }

  /// Turns the whole row's state into its ending. The one thread that is the row's `owner` also writes any
  /// output that has one value a row.
  template <class Form>
  SOFTLY_DEVICE Ending finish(State total, Form logarithmic, bool owner) const {
    if constexpr (R == Reader::general) total = with_sink(total);
    Ending ending = this->ending(total, logarithmic, op_.empty_factor);
    if (logarithmic && op_.reduces && owner) write_reduction(total, -ending.factor);
    if (R != Reader::masked && !logarithmic && op_.problem.has(core::kUpstream)) {
      // logsumexp's gradient is softmax * dy. Lanes past the last row come here too, so the index is clamped.
      ending.factor *= W(core::row_real(op_.problem, core::kUpstream, min(index_, op_.problem.rows - 1), 1) *
                         options.factors.gradient);
    }
    return ending;
  }

  OptionsOf<W, R> options;

 private:
  /// The state of the whole row: a bad scale spoils it, and the sink joins it.
  [[nodiscard]] SOFTLY_DEVICE State with_sink(State total) const {
    if (options.factors.bad()) total.rest = kNan<W>;
    const W sink = options.sink();
    if (sink == padding()) return total;
    const State own = isnan(sink) ? State{padding(), sink} : State{sink, 0};
    return merge(Team{1}, 2, [&](int i) { return i == 0 ? total : own; });
  }

  SOFTLY_DEVICE void write_reduction(const State& total, W log_sum) const {
    W value = op_.problem.pass == core::Pass::log_total ? log_sum : this->logsumexp(total, log_sum);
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
  [[nodiscard]] SOFTLY_DEVICE W boosted(W value) const {
    return R == Reader::general ? value * scale().boost : value;
  }
  [[nodiscard]] SOFTLY_DEVICE W prescale_log2() const { return op_.prescale_log2; }
  [[nodiscard]] SOFTLY_DEVICE W postscale() const { return op_.postscale; }

  const Forward& op_;
  int64_t index_;
};

}  // namespace softly::cuda
