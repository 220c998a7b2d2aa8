// The gradients of softmax and log_softmax, as an operation that any strategy can run. From the result y and
// its gradient dy, with one sum and one write:
//
//   softmax      dz = y * (dy - sum(y * dy))
//   log_softmax  dz = dy - exp(y) * sum(dy)
#pragma once

#include "cuda/softmax/operation.cuh"

namespace softly::cuda {

template <class T, Reader R, bool Short = R == Reader::usual>
struct Backward : SoftmaxOperation<T, R, Short, 2> {
  using Base = SoftmaxOperation<T, R, Short, 2>;
  using Base::Base;
  using typename Base::W;

  /// The sum of y * dy, or for log_softmax of dy.
  struct State {
    W total;
  };
  using Ending = State;

  class Row;

  static SOFTLY_DEVICE W padding() { return 0; }
  static SOFTLY_DEVICE State no_state() { return {0}; }

  template <class Body>
  SOFTLY_DEVICE void with_form(Body body) const {
    with_flag(this->problem.operation == Operation::log_softmax, body);
  }

  /// An f32 result may have come from 16-bit x, and the logits' gradient is f32 whatever the result is.
  template <class Body>
  SOFTLY_DEVICE void with_output_type(Body body) const {
    if constexpr (sizeof(T) == 2) {
      if (this->output_type() == Dtype::f32) return body(float{});
    } else if constexpr (sizeof(T) == 4) {
      if (this->output_type() == Dtype::f16) return body(__half{});
      if (this->output_type() == Dtype::bf16) return body(__nv_bfloat16{});
    }
    body(T{});
  }
};

template <class T, Reader R, bool Short>
class Backward<T, R, Short>::Row : public SoftmaxRow<Backward, Row> {
  using Base = SoftmaxRow<Backward, Row>;
  using Base::op_;

 public:
  SOFTLY_DEVICE Row(const Backward& op, int64_t index) : Base(op, index) {}

  /// What is excluded adds nothing to the sum, whatever it holds.
  template <class Share>
  [[nodiscard]] SOFTLY_DEVICE auto take(const Share& share) {
    auto held = share.registers();
    const SlotSet readable = this->readable_slots(share, held);
    const auto y = share.template fetch<T>(core::kInput, readable, T(padding()));
    const auto dy = share.template fetch<T>(core::kUpstream, readable, T(padding()));
    this->keep(share, readable);
    held.each([&](int i) {
      held.values[0][i] = y[i];
      held.values[1][i] = dy[i];
    });
    this->template pad<Share>(held, false);
    return held;
  }

  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W excluded(Form /*logarithmic*/, const Ending& /*ending*/) const {
    return 0;
  }

  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE Ending for_part(const State& /*own*/, Form /*logarithmic*/,
                                              const Ending& ending) const {
    return ending;
  }

  template <class Part, class Lanes>
  [[nodiscard]] SOFTLY_DEVICE Values<State, Lanes::kRows> reduce(const Part& part, Lanes lanes) const {
    Values<W, Part::kWidth> sums{};
    op_.with_form([&](auto logarithmic) {
      part.each([&](const auto& packs) {
        const auto y = widen(packs[0]);
        const auto dy = widen(packs[1]);
        unrolled<Part::kWidth>(
            [&](int i) { sums[i] = logarithmic ? sums[i] + dy[i] : fma(y[i], dy[i], sums[i]); });
      });
    });
    const auto sum = lanes.sum(sums);
    return generate<Lanes::kRows>([&](int r) { return State{sum[r]}; });
  }

  /// Each product is rounded before it is added. With an fma, the bits would depend on which terms the layout
  /// puts in one running sum.
  template <class Held, class Form>
  [[nodiscard]] SOFTLY_DEVICE State reduce_held(Held& held, Form logarithmic) const {
    return {held.sum([&](int i, W& partial) {
      partial += logarithmic ? held.values[1][i] : held.values[0][i] * held.values[1][i];
    })};
  }

  template <class Count, class StateAt>
  [[nodiscard]] SOFTLY_DEVICE State merge(Team team, Count count, StateAt state_at) const {
    W sum = 0;
    team.deal(count, [&](int i) { sum += state_at(i).total; });
    return {team.reduce(sum, Plus{})};
  }

  template <class Form>
  SOFTLY_DEVICE Ending finish(const State& state, Form /*logarithmic*/, bool owner) const {
    const W total = state.total + 0;  // -0 becomes 0, since its sign would depend on the padding
    if (owner && op_.problem.has(core::kTotal))
      *row_start<W>(op_.problem, core::kTotal, this->index_) = total;
    return {total};
  }

  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W result(const Values<W, 2>& element, Form logarithmic,
                                       const Ending& ending) const {
    constexpr W kLog2e = 1.4426950408889634;
    const W y = element[0];
    const W dy = element[1];
    return (logarithmic ? fma(-power_of_two(y, kLog2e, W(0)), ending.total, dy) : y * (dy - ending.total)) *
           this->factors_.gradient;
  }

  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W complete(const Values<W, 2>& element, Form logarithmic,
                                         const Ending& ending) const {
    return result(element, logarithmic, ending);
  }
};

}  // namespace softly::cuda
