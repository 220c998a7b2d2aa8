// The passes of cross_entropy over a thread's packs of adjacent columns in shared memory.
#pragma once

#include "cuda/losses/scores.cuh"
#include "cuda/rows/column_packs.cuh"

namespace softly::cuda::losses {

/// What the threads down a column need to write its gradient.
template <class W>
struct ColumnEnding {
  // In place of a target: it lies in another block, or the whole column's gradient is 0.
  static constexpr int kElsewhere = -1;
  static constexpr int kDead = -2;

  W origin;  // these three are the Coefficients
  W level;
  W smoothing;
  W max;
  W target_gradient;
  int target;  // counted from the block's first position
};

/// `Base` has the PartPasses. Only end_column() knows its own column; the others serve any.
template <class Base>
class ColumnPasses : public Base {
  using typename Base::Op;
  using T = typename Op::Element;
  using W = typename Op::W;
  using State = LossState<W>;
  using Ending = ColumnEnding<W>;
  using Packs = ColumnPacks<Op>;
  static constexpr int kWidth = kPack<T>;
  using Base::op_;
  using Base::reduction_;

 public:
  using Base::Base;
  using Base::reduce;

  /// The losses have no options that take an array.
  [[nodiscard]] SOFTLY_DEVICE Packs take_columns(const Packs& own) const { return own; }

  /// One pass finds the maxima, and one the sums.
  [[nodiscard]] SOFTLY_DEVICE Values<State, kWidth> reduce(const Packs& own,
                                                           ColumnLanes<kWidth> lanes) const {
    auto max = lanes.max(this->find_maxima(own));
    if (op_.shaping.caps()) unrolled<kWidth>([&](int i) { max[i] = op_.shaping.capped(max[i]); });
    const auto origins = generate<kWidth>([&](int i) { return reduction_.origin(max[i]); });

    Values<W, kWidth> sums{};
    Values<W, kWidth> ties{};
    Values<W, kWidth> gaps{};
    Values<W, 1> mass{};
    const auto add_up = [&](auto shapes, auto smooths) {
      own.template each_turn<(decltype(shapes){} ? 1 : 2)>([&](int turn) {
        auto u = widen(own.packs(turn)[0]);
        if (shapes)
          op_.shaping.shape(
              u, [&](int i) { return max[i]; }, [&](const auto& shaped, auto /*slope*/) { u = shaped; });
        const W weight = shapes ? weight_at(own, turn) : 1;
        if (smooths) mass[0] += weight;
        unrolled<kWidth>([&](int i) {
          const W gap = reduction_.gap(u[i], origins[i]);
          reduction_.add(reduction_.weight(gap, true), u[i] == max[i], sums[i], ties[i]);
          if (smooths) gaps[i] = fma(gap, reduction_.scale().slope * weight, gaps[i]);
        });
      });
    };
    if (is_rare()) {
      add_up(Flag<true>{}, this->smooths());
    } else {
      with_flag(this->smooths(), [&](auto smooths) { add_up(Flag<false>{}, smooths); });
    }

    sums = lanes.sum(sums);
    ties = lanes.sum(ties);
    if (this->smooths()) {
      gaps = lanes.sum(gaps);
      mass = ColumnLanes<1>{lanes.across}.sum(mass);
    }
    return generate<kWidth>([&](int i) {
      return State{reduction_.state(max[i], sums[i], reduction_.postscale(), ties[i]), 0, gaps[i], mass[0]};
    });
  }

  /// Writes the column's results. The block that holds the target does, since a gradient may overwrite it.
  [[nodiscard]] SOFTLY_DEVICE Ending end_column(const State& unchecked, const ColumnPlace<Op>& place) {
    this->prepare(Team{1});
    const State total = this->checked(unchecked);
    const bool holds = !this->skipped() && place.holds(this->target());
    const int target = holds ? int(this->target() - place.first) : Ending::kElsewhere;
    const T logit = holds ? place.element(target) : T(W{0});
    this->write_loss(total, place.leads, holds, logit);
    if (op_.reduces) return {};

    if (place.leads) this->clear_padding(0, 1);
    const auto row = this->coefficients(total);
    return {row.origin,
            row.level,
            row.smoothing,
            total.softmax.max,
            this->logit_gradient_at_id(row, total, logit, this->target()),
            this->live(total) ? target : Ending::kDead};
  }

  /// Writes the gradient as if no class were a target, and then at the targets that this thread has.
  template <class EndingOf>
  SOFTLY_DEVICE void write_columns(const Packs& own, EndingOf ending_of) const {
    const auto endings = generate<kWidth>(ending_of);
    SlotSet dead = 0;
    unrolled<kWidth>([&](int i) { dead |= SlotSet{endings[i].target == Ending::kDead} << i; });
    const auto gradient = own.template of<T>(kGradient);
    with_flag(is_rare() || dead != 0 || !gradient.is_aligned(), [&](auto rare) {
      gradient.template each<(decltype(rare){} ? 1 : 2)>([&](int turn, T* to) {
        Values<W, kWidth> results;
        const W weight = rare ? weight_at(own, turn) : 1;
        const auto differentiate = [&](const auto& u, auto slope) {
          unrolled<kWidth>([&](int i) {
            const Coefficients<W> row{{}, endings[i].origin, endings[i].level, 0, endings[i].smoothing, 0, 0,
                                      0};
            results[i] =
                rare && has(dead, i) ? 0 : this->gradient(row, Flag<false>{}, u[i], weight) * slope(i);
          });
        };
        const auto x = widen(own.packs(turn)[0]);
        rare ? op_.shaping.shape(
                   x, [&](int i) { return endings[i].max; }, differentiate)
             : differentiate(x, [](int /*i*/) { return W{1}; });
        rare ? gradient.write(turn, narrow<T>(results)) : store(to, narrow<T>(results));
      });
    });
    SlotSet named = 0;
    unrolled<kWidth>([&](int i) { named |= SlotSet{own.has_position(ending_of(i).target)} << i; });
#pragma unroll 1
    for (; named != 0; named &= named - 1) {
      const int column = __ffs(int(named)) - 1;
      const Ending ending = ending_of(column);
      *gradient.element(own.turn_of(ending.target), column) = T(ending.target_gradient);
    }
  }

 private:
  /// Whether the call needs the longer loops.
  [[nodiscard]] SOFTLY_DEVICE bool is_rare() const { return this->shapes() || this->weighs(); }

  /// A class's weight in the label smoothing.
  [[nodiscard]] SOFTLY_DEVICE W weight_at(const Packs& own, int turn) const {
    return this->weighs() ? this->class_weight(own.position(turn)) : 1;
  }
};

}  // namespace softly::cuda::losses
