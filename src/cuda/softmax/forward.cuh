// softmax, log_softmax and logsumexp, as an operation that any strategy can run. All three are endings of
// online softmax's mergeable (max, sum) reduction. So are the sink's share of a row, and logsumexp's
// gradient, which is a softmax times one number.
#pragma once

#include <softly/device/state.cuh>

#include "cuda/softmax/operation.cuh"

namespace softly::cuda {

template <class T, Reader R, bool Short = R == Reader::usual>
struct Forward : SoftmaxOperation<T, R, Short, 1> {
  using W = Work<T>;
  using State = softly::device::SoftmaxState<W>;
  using Ending = SoftmaxEnding<W>;

  class Row;

  W prescale_log2;  // see SoftmaxReduction
  W postscale;
  W empty_factor;  // for a row with nothing above -inf
  bool logarithmic;
  bool sinks;

  explicit Forward(const core::RowProblem& problem)
      : SoftmaxOperation<T, R, Short, 1>(problem),
        prescale_log2(W(64 - __builtin_clzll(problem.length | 1))),
        postscale(1 / W(uint64_t{1} << int(prescale_log2))),
        empty_factor(problem.empty_is_zero ? 0 : kNan<W>),
        logarithmic(problem.operation != Operation::softmax && !problem.is_gradient()),
        sinks(has_sink(problem)) {}

  /// The element that changes nothing.
  static SOFTLY_DEVICE W padding() { return -kInfinity<W>; }
  static SOFTLY_DEVICE State no_state() { return State::empty(); }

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

template <class T, Reader R, bool Short>
class Forward<T, R, Short>::Row : public SoftmaxReduction<State, Row>, public SoftmaxRow<Forward, Row> {
  using Base = SoftmaxReduction<State, Row>;
  using Base::add;
  using Base::gap;
  using Base::origin;
  using Base::state;
  using Base::weight;
  friend Base;
  using Shared = SoftmaxRow<Forward, Row>;
  using Shared::factors_;
  using Shared::index_;
  using Shared::op_;

 public:
  using Base::complete;
  using Base::merge;
  using Base::result;

  SOFTLY_DEVICE Row(const Forward& op, int64_t index) : Shared(op, index) {}

  /// The share's held logits, with -inf for what is excluded.
  template <class Share>
  [[nodiscard]] SOFTLY_DEVICE auto take(const Share& share) {
    auto held = share.registers();
    const SlotSet readable = this->readable_slots(share, held);
    // The softcap takes long over -inf, so there the padding comes after it.
    const bool caps = R >= Reader::usual && op_.caps;
    const auto x = share.template fetch<T>(core::kInput, readable, caps ? T(W{0}) : T(padding()));
    const auto widen_all = [&] { held.each([&](int i) { held.values[0][i] = x[i]; }); };
    this->keep(share, readable);
    if constexpr (R >= Reader::usual) {
      const bool biased = op_.problem.has(core::kBias);
      const bool alike = op_.problem.array[core::kBias].dtype == op_.problem.array[core::kInput].dtype;
      const auto bias = [&](auto type) {
        return share.template fetch_option<decltype(type)>(core::kBias, readable);
      };
      if (R == Reader::usual && biased && !caps) {
        // The bias is on its way before x is waited for.
        sizeof(T) == sizeof(W) || alike ? add_bias(held, x, bias(T{})) : add_bias(held, x, bias(W{}));
      } else {
        widen_all();
        if (caps) factors_.softcap.apply(held);
        if (alike && (R == Reader::usual || sizeof(T) < sizeof(W))) {
          add_bias(held, held.values[0], bias(T{}));
        } else if (R == Reader::general && biased) {
          add_bias(held, held.values[0], bias(W{}));
        } else if (R == Reader::general && !factors_.ordinary) {
          held.each([&](int i) { held.values[0][i] = factors_.guarded(held.values[0][i], 0); });
        }
      }
    } else {
      widen_all();
    }
    this->template pad<Share>(held, caps);
    return held;
  }

  /// The output for what is excluded.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W excluded(Form logarithmic, const Ending& ending) const {
    return op_.problem.is_gradient() ? 0 : result({padding()}, logarithmic, ending);
  }

  /// The ending for the gaps or weights that reduce_held() has left, which count from the maximum of a part
  /// of the row.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE Ending for_part(const State& own, Form logarithmic,
                                              const Ending& ending) const {
    return {ending.origin, result({own.max}, logarithmic, ending)};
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
    const W max = held.max();
    const W from = origin(max);
    float ties = 0;
    const W sum = held.sum([&](int i, W& partial) {
      const bool apart = logarithmic && values[i] == max;
      const W below = gap(values[i], from);
      const W term = weight(below, logarithmic);
      add(term, apart, partial, ties);
      values[i] = logarithmic ? below : term;
    });
    return logarithmic ? state(max, sum, postscale(), held.total(W(ties))) : state(max, sum, 1, 0);
  }

  /// Turns the whole row's state into its ending. The one thread that is the row's `owner` also writes any
  /// output that has one value a row.
  template <class Form>
  SOFTLY_DEVICE Ending finish(State total, Form logarithmic, bool owner) const {
    if (R == Reader::general && factors_.bad()) total.rest = kNan<W>;
    const Sink sink = join_sink(total);
    Ending ending = this->ending(total, logarithmic, op_.empty_factor);
    if (logarithmic && op_.reduces && owner) write_total(total, -ending.factor, sink);
    if (sink.lead > 0)
      ending = {sink.origin, logarithmic ? ending.factor - sink.lead : ending.factor * sink.lesser};
    if (R != Reader::usual && !logarithmic && op_.problem.has(core::kUpstream)) {
      // logsumexp's gradient is softmax * dy. Lanes past the last row come here too, so the index is clamped.
      ending.factor *= W(core::row_real(op_.problem, core::kUpstream, min(index_, op_.problem.rows - 1), 1) *
                         factors_.gradient);
    }
    return ending;
  }

 private:
  struct Sink {
    W quarter = padding();  // of its logit
    W lead = padding();     // its logit less the row's largest z
    W lesser = 0;           // exp(-|lead|), the weight of the lesser of those two
    W origin = 0;           // the row's own
  };

  /// Adds the sink to a row's state. If it leads, the state is then that of the logits less the sink's.
  [[nodiscard]] SOFTLY_DEVICE Sink join_sink(State& total) const {
    Sink sink;
    if constexpr (R != Reader::plain) {
      if (!op_.sinks) return sink;
      const double logit = core::row_real(op_.problem, core::kSink, index_, op_.problem.sink);
      sink.quarter = isfinite(logit) ? saturate<W>(logit * kQuarter) : W(logit);
      if (isnan(logit)) total.rest = kNan<W>;
      if (sink.quarter == kInfinity<W>) total.max = kInfinity<W>;
      if (!isfinite(logit) || total.max == kInfinity<W>) return sink;
      sink.lead = fma(-boosted(total.max * scale().shrink), scale().slope * W(kQuarter), sink.quarter) *
                  W(1 / kQuarter);
      sink.lesser = power_of_two(-fabs(sink.lead), W(1.4426950408889634), 0);
      sink.origin = origin(total.max);
      total = sink.lead > 0 ? State{0, (1 + total.rest) * sink.lesser}
                            : State{total.max, total.rest + sink.lesser};
    }
    return sink;
  }

  SOFTLY_DEVICE void write_total(const State& total, W log_sum, const Sink& sink) const {
    W value = op_.problem.pass == core::Pass::log_total ? log_sum : this->logsumexp(total, log_sum);
    if (sink.lead > 0) value = fma(sink.quarter, W(1 / kQuarter), log_sum);
    if (R != Reader::plain && op_.problem.pass == core::Pass::sink_share) {
      const W share = (sink.lead > 0 ? 1 : sink.lesser) * reciprocal(1 + total.rest);
      value = sink.quarter == padding() ? 0 : total.max == kInfinity<W> ? kNan<W> : share;
    }
    op_.with_output_type([&](auto type) {
      *row_start<decltype(type)>(op_.problem, core::kOutput, index_) = decltype(type)(value);
    });
  }

  template <class Held, class Elements, class Bias>
  SOFTLY_DEVICE void add_bias(Held& held, const Elements& x, const Bias& bias) const {
    if (R == Reader::usual || factors_.ordinary) {
      held.each([&](int i) { held.values[0][i] = fma(bias[i], factors_.bias, x[i] * factors_.x); });
    } else {
      held.each([&](int i) { held.values[0][i] = factors_.guarded(x[i], bias[i]); });
    }
  }

  [[nodiscard]] SOFTLY_DEVICE const detail::Scale<W>& scale() const { return factors_.gap; }
  [[nodiscard]] SOFTLY_DEVICE W boosted(W value) const {
    return R == Reader::general ? value * scale().boost : value;
  }
  [[nodiscard]] SOFTLY_DEVICE W prescale_log2() const { return op_.prescale_log2; }
  [[nodiscard]] SOFTLY_DEVICE W postscale() const { return op_.postscale; }
};

}  // namespace softly::cuda
