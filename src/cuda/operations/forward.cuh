// softmax, log_softmax and logsumexp: three endings of one mergeable reduction. This file says what is read,
// reduced and written; the strategies say how a row reaches the threads.
#pragma once

#include <softly/detail/scale.hpp>

#include "core/problem.hpp"
#include "cuda/device/lanes.cuh"
#include "cuda/device/math.cuh"
#include "cuda/plan.hpp"

namespace softly::cuda {

/// What some of a row's elements add up to: their sum of exp(z - max) is 1 + rest. Leaving one copy of the
/// maximum out keeps a small rest exact enough for log1p. `rest` is NaN if an element is.
template <class W>
struct alignas(2 * sizeof(W)) SoftmaxState {
  W max;
  W rest;
};

/// A kernel's argument. The plain form takes elements as they are; the general one forms each logit first.
template <class T, bool General>
struct Forward {
  using Element = T;
  using W = Work<T>;
  using State = SoftmaxState<W>;
  static constexpr bool kGeneral = General;
  static constexpr int kStreams = 1;

  /// What turns an element into its result.
  struct alignas(2 * sizeof(W)) Ending {
    W origin;  // see Row::gap
    W factor;  // softmax: 1 / sum. log_softmax: -log(sum)
  };

  class Row;

  core::Problem problem;
  detail::Scale<W> scale;
  // The exponential flushes subnormal weights, yet a row of them can have a normal sum, which a logarithm
  // near 0 shows. So such sums are taken 2^lift times too large, which is the row's length or more, and then
  // dropped.
  W lift;
  W drop;
  W empty_factor;  // for a row with nothing above -inf
  AddressRange readable[kStreams];

  explicit Forward(const core::Problem& problem)
      : problem(problem),
        scale(detail::split_scale<W>(problem.scale)),
        lift(std::ceil(std::log2(W(problem.length + 1)))),
        drop(std::exp2(-lift)),
        empty_factor(problem.empty_is_zero ? 0 : kNan<W>),
        readable{address_range(problem, core::kInput)} {}

  static SOFTLY_DEVICE core::Operand input(int /*stream*/) { return core::kInput; }

  /// The element that changes nothing.
  static SOFTLY_DEVICE W padding() { return -kInfinity<W>; }

  /// Calls `body` with the Flag that Row's functions take: whether the result is a logarithm.
  template <class Body>
  SOFTLY_DEVICE void with_form(Body body) const {
    with_flag(problem.operation != Operation::softmax, body);
  }

  /// Calls `body` with a value of the output's type.
  template <class Body>
  SOFTLY_DEVICE void with_output_type(Body body) const {
    if constexpr (sizeof(T) == 2) {
      if (problem.array[core::kOutput].dtype == Dtype::f32) return body(float{});
    }
    body(T{});
  }
};

template <class T, bool General>
class Forward<T, General>::Row {
 public:
  SOFTLY_DEVICE Row(const Forward& op, int64_t index) : op_(op), index_(index) {}

  /// General only: the logit of an element, less the factors that wait for the maximum.
  [[nodiscard]] SOFTLY_DEVICE W form(W x) const { return isinf(x) ? x : x * op_.scale.sign; }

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
    W ties = 0;
    const W sum = held.sum([&](int i, W& partial) {
      const bool apart = logarithmic && values[i] == max;
      const W below = gap(values[i], from);
      const W term = weight(below, logarithmic);
      add(term, apart, partial, ties);
      values[i] = logarithmic ? below : term;
    });
    return logarithmic ? state(max, sum, op_.drop, held.lanes.sum(Values<W, 1>{ties})[0])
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
  SOFTLY_DEVICE Ending finish(const State& total, Form logarithmic, bool owner) const {
    W factor = logarithmic ? -log_one_plus(total.rest) : reciprocal(1 + total.rest);
    if (logarithmic && op_.problem.reduces()) {
      const bool special = isinf(total.max) && !isnan(total.rest);
      if (owner)
        write_logsumexp(special ? total.max
                                : fma(boosted(total.max * op_.scale.shrink), op_.scale.slope, -factor));
    }
    if (isinf(total.max)) factor = total.max < 0 && !isnan(total.rest) ? op_.empty_factor : kNan<W>;
    return {origin(total.max), factor};
  }

  /// The output for one value from each stream.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W result(const Values<W, kStreams>& logit, Form logarithmic,
                                       const Ending& ending) const {
    const W below = gap(logit[0], ending.origin);
    return complete({logarithmic ? below : weight(below, false)}, logarithmic, ending);
  }

  /// The output for what reduce_held() left in each stream.
  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE W complete(const Values<W, kStreams>& left, Form logarithmic,
                                         const Ending& ending) const {
    return logarithmic ? fma(left[0], op_.scale.slope, ending.factor) : left[0] * ending.factor;
  }

 private:
  /// The log forms count the elements that equal the maximum `apart` from the sum, so that leaving one out
  /// depends on no position. softmax has no use for an exact rest, and sums them with the others.
  static SOFTLY_DEVICE void add(W term, bool apart, W& sum, W& ties) {
    if (apart) {
      ties += 1;
    } else {
      sum += term;
    }
  }

  static SOFTLY_DEVICE State state(W max, W sum, W drop, W ties) { return {max, fma(sum, drop, ties - 1)}; }

  /// Finite even when the maximum is -inf, whose elements then weigh 0 rather than NaN.
  [[nodiscard]] SOFTLY_DEVICE W origin(W max) const { return -larger(kLowest<W>, max) * op_.scale.shrink; }

  [[nodiscard]] SOFTLY_DEVICE W boosted(W value) const { return General ? value * op_.scale.boost : value; }

  /// (z - max) / slope, with one rounding.
  [[nodiscard]] SOFTLY_DEVICE W gap(W logit, W origin) const {
    return boosted(fma(logit, op_.scale.shrink, origin));
  }

  [[nodiscard]] SOFTLY_DEVICE W weight(W gap, bool lifted) const {
    return power_of_two(gap, op_.scale.slope2, lifted ? op_.lift : 0);
  }

  SOFTLY_DEVICE void write_logsumexp(W value) const {
    const int64_t offset = op_.problem.row_offset(core::kOutput, index_);
    op_.with_output_type([&](auto type) {
      using Out = decltype(type);
      static_cast<Out*>(op_.problem.array[core::kOutput].data)[offset] = Out(value);
    });
  }

  const Forward& op_;
  int64_t index_;
};

}  // namespace softly::cuda
