// A divergence's passes over one row: over a share that lies in registers, and over a part in shared memory.
#pragma once

#include "cuda/divergences/scores.cuh"
#include "cuda/rows/part.cuh"
#include "cuda/rows/share.cuh"

namespace softly::cuda::divergences {

template <class Op>
class DivergenceRow : public Scores<Op> {
  using T = typename Op::Element;
  using W = typename Op::W;
  using Formulas = typename Op::Formulas;
  using Ending = typename Formulas::Ending;
  using State = typename Op::State;
  using Base = Scores<Op>;
  using Base::formulas_;
  using Base::op_;
  using Staged = Part<T, 2>;
  static constexpr int kWidth = kPack<T>;

  /// Of the many shorter rows in a warp, one nearly always needs KL's accurate terms too.
  static constexpr int kShortestUsualRow = 128;

 public:
  using Base::Base;

  // In registers

  template <class Share>
  [[nodiscard]] SOFTLY_DEVICE auto take(const Share& share) const {
    auto held = share.registers();
    const auto fetched = generate<2>([&](int side) { return fetch(share, side); });
    unrolled<2>([&](int side) {
      auto& values = held.values[side];
      held.each([&](int i) { values[i] = fetched[side][i]; });
      if (op_.shaping[side].caps) {
        op_.shaping[side].softcap.apply(held, side);
      } else if (op_.problem.shapes(side)) {
        held.each([&](int i) { values[i] *= op_.shaping[side].scale; });
      }
      held.fill(~share.slots, Op::padding(), side);
    });
    return held;
  }

  template <class Held, class Form>
  [[nodiscard]] SOFTLY_DEVICE State reduce_held(Held& held, Form /*form*/) const {
    if (op_.has_states)
      return op_.problem.known == Known::everything ? this->stored(kFromState) : Op::no_state();
    const auto largest = [&](auto item) {
      W top = -kInfinity<W>;
      held.each([&](int i) { top = larger(top, item(i)); });
      return held.lanes.max(Values<W, 1>{top})[0];
    };
    State state = Op::no_state();
    if (!this->knows_normalisers()) {
      unrolled<2>([&](int side) {
        const auto& x = held.values[side];
        state.at[kMax + side] = largest([&](int i) { return x[i]; });
        const W origin = opaque(Formulas::origin(state.at[kMax + side]));
        state.at[kSum + side] =
            held.sum([&](int i, W& sum) { sum += formulas_.weight(Formulas::gap(x[i], origin)); });
      });
    }
    if (!op_.problem.scores) return state;

    const auto& p = held.values[0];
    const auto& q = held.values[1];
    Ending ending = Formulas::ending(this->completed(state));
    bool is_usual = false;
    if constexpr (!Op::kJs) {
      state.at[kLacks] = lacks(largest([&](int i) { return -Formulas::difference(p[i], q[i], ending); }));
      if (op_.problem.length >= kShortestUsualRow) {
        ending.origin[0] = opaque(ending.origin[0]);
        state.at[kTotal] = formulas_.usual_kl(state, held.sum([&](int i, W& sum) {
          const W weight = formulas_.weight(Formulas::gap(p[i], ending.origin[0]));
          if (weight > 0) sum += weight * Formulas::difference(p[i], q[i], ending);
        }));
        is_usual = Formulas::is_large(state.at[kTotal]);
        if (held.lanes.team.size == 1 ? is_usual : __all_sync(kWholeWarp, is_usual)) return state;
      }
    }
    // Registers hold one sum's terms at a time, so each sum works its own out anew.
    unrolled<Op::kJs ? 3 : 1>([&](int k) {
      unrolled<2>([&](int side) { ending.origin[side] = opaque(ending.origin[side]); });
      const W sum =
          held.sum([&](int i, W& partial) { partial += term(formulas_.terms(p[i], q[i], ending), k); });
      if (!is_usual)
        state.at[kTotal + k] = sum + 0;  // -0 becomes 0, since its sign would depend on the layout
    });
    return state;
  }

  template <class Share, class Held, class Form>
  SOFTLY_DEVICE void conclude(const Share& share, Held& held, Form /*form*/, const State& total,
                              const State* /*own*/) const {
    if (share.owner()) this->write_reduction(total);
    if (op_.reduces) return;
    this->with_gradient(total, [&](auto side, const auto& row) {
      constexpr int kSide = decltype(side)::value;
      held.each([&](int i) {
        held.values[0][i] = formulas_.template gradient<kSide>(held.values[0][i], held.values[1][i], row);
      });
      if (op_.shaping[kSide].caps) op_.shaping[kSide].softcap.apply_slopes(held, fetch(share, kSide));
    });
    if (!this->counts_) held.fill(~SlotSet{0}, 0);
  }

  template <class Share, class Held>
  SOFTLY_DEVICE void put(const Share& share, const Held& held) const {
    share.template put<T>(held);
  }

  // In shared memory

  /// Of JS's state it finds the normalisers, or the sums if those are known.
  [[nodiscard]] SOFTLY_DEVICE Values<State, 1> reduce(const Staged& part, RowLanes<kWidth> lanes) const {
    if (this->knows_normalisers())
      return {reduce_again(part, lanes, Op::no_state(), this->stored(kFromState))};
    State state{};
    find_maxima(part, lanes, state);
    const Ending ending = Formulas::ending(state);
    Values<Values<W, kWidth>, 3> sums{};  // of each side's weights, and of P's weights times the differences
    W lead = -kInfinity<W>;
    each(part, [&](int i, W p, W q) {
      const W weight = formulas_.weight(Formulas::gap(p, ending.origin[0]));
      sums[0][i] += weight;
      sums[1][i] += formulas_.weight(Formulas::gap(q, ending.origin[1]));
      if (Op::kJs) return;
      const W difference = Formulas::difference(p, q, ending);
      lead = larger(lead, -difference);
      if (weight > 0) sums[2][i] = fma(weight, difference, sums[2][i]);
    });
    unrolled<2>([&](int side) { state.at[kSum + side] = lanes.sum(sums[side])[0]; });
    if (Op::kJs) return {state};

    state.at[kLacks] = lacks(lanes.max(Values<W, 1>{lead})[0]);
    state.at[kTotal] = formulas_.usual_kl(state, lanes.sum(sums[2])[0]);
    return {Formulas::is_large(state.at[kTotal]) ? state
                                                 : with_sums(part, lanes, state, Formulas::ending(state))};
  }

  /// `whole` has the row's normalisers.
  [[nodiscard]] SOFTLY_DEVICE State reduce_again(const Staged& part, RowLanes<kWidth> lanes, const State& own,
                                                 const State& whole) const {
    return with_sums(part, lanes, own, Formulas::ending(whole));
  }

  template <class Place>
  SOFTLY_DEVICE void write(const Place& place, const Staged& part, const State& total) const {
    if (place.leads() && place.team.rank() == 0) this->write_reduction(total);
    if (op_.reduces) return;
    const auto output = row_range<T>(op_.problem, kGradient, this->index_, place.first, place.count);
    if (!this->counts_) return fill(output, place.team, T(W{0}));
    this->with_gradient(total, [&](auto side, const auto& row) {
      constexpr int kSide = decltype(side)::value;
      part.template map<1>(output, [&](const auto& raw, int /*j*/) {
        constexpr int kCount = std::decay_t<decltype(raw[0])>::kCount;
        const auto p = shaped(raw[0], 0);
        const auto q = shaped(raw[1], 1);
        auto results =
            generate<kCount>([&](int i) { return formulas_.template gradient<kSide>(p[i], q[i], row); });
        if (Op::kShapes && op_.shaping[kSide].caps) {
          const auto slopes = op_.shaping[kSide].slopes(raw[kSide]);
          unrolled<kCount>([&](int i) { results[i] *= slopes[i]; });
        }
        return results;
      });
    });
  }

 private:
  /// From the most by which one of p's gaps exceeds q's.
  static SOFTLY_DEVICE W lacks(W lead) { return lead == kInfinity<W> ? 1 : 0; }

  /// That of the field kTotal + k.
  static SOFTLY_DEVICE W term(const typename Formulas::Terms& terms, int k) {
    return k == 0 ? terms.total : k == 1 ? terms.mean[0] : terms.mean[1];
  }

  template <class Share>
  [[nodiscard]] SOFTLY_DEVICE auto fetch(const Share& share, int side) const {
    return share.template fetch<T>(logits_of(side), this->is_read() ? share.slots : 0, T(W{0}));
  }

  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Values<W, N> shaped(const Values<W, N>& x, int side) const {
    if constexpr (Op::kShapes) {
      if (op_.problem.shapes(side)) return op_.shaping[side].shaped(x);
    }
    return x;
  }

  /// Calls `body(i, p, q)` for item i of each of this lane's packs.
  template <class Body>
  SOFTLY_DEVICE void each(const Staged& part, Body body) const {
    part.each([&](const auto& packs) {
      const auto p = shaped(widen(packs[0]), 0);
      const auto q = shaped(widen(packs[1]), 1);
      unrolled<kWidth>([&](int i) { body(i, p[i], q[i]); });
    });
  }

  SOFTLY_DEVICE void find_maxima(const Staged& part, RowLanes<kWidth> lanes, State& state) const {
    if constexpr (Op::kShapes) {
      Values<W, 2> top{{Op::padding(), Op::padding()}};
      each(part, [&](int /*i*/, W p, W q) { top = {{larger(top[0], p), larger(top[1], q)}}; });
      unrolled<2>([&](int side) { state.at[kMax + side] = lanes.max(Values<W, 1>{top[side]})[0]; });
    } else {
      auto top = generate<2>([](int) { return repeat<kWidth>(T(Op::padding())); });
      part.each([&](const auto& packs) {
        unrolled<2>([&](int side) { top[side] = larger(top[side], packs[side]); });
      });
      unrolled<2>([&](int side) { state.at[kMax + side] = lanes.max(widen(top[side]))[0]; });
    }
  }

  [[nodiscard]] SOFTLY_DEVICE State with_sums(const Staged& part, RowLanes<kWidth> lanes, State state,
                                              const Ending& ending) const {
    constexpr int kSums = Op::kJs ? 3 : 1;
    Values<Values<W, kWidth>, kSums> sums{};
    each(part, [&](int i, W p, W q) {
      const auto terms = formulas_.terms(p, q, ending);
      unrolled<kSums>([&](int k) { sums[k][i] += term(terms, k); });
    });
    unrolled<kSums>([&](int k) { state.at[kTotal + k] = lanes.sum(sums[k])[0]; });
    return state;
  }
};

}  // namespace softly::cuda::divergences
