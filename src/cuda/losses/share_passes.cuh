// A loss's passes over a share of its row in registers. The registers keep u, and at last take its gradient.
#pragma once

#include "cuda/losses/scores.cuh"
#include "cuda/rows/share.cuh"

namespace softly::cuda::losses {

template <class Loss>
class SharePasses : public Scores<Loss> {
  using T = typename Loss::Element;
  using W = typename Loss::W;
  using State = LossState<W>;
  using Base = Scores<Loss>;

 protected:
  using Op = Loss;
  using Base::op_;
  using Base::problem_;
  using Base::reduction_;

 public:
  using Base::Base;

  /// The registers, with what reduce_held() has to know of the share.
  template <class Share>
  struct Logits : Share::Registers {
    const Share& share;
  };

  template <class Share>
  [[nodiscard]] SOFTLY_DEVICE Logits<Share> take(const Share& share) {
    const Shaping<W>& shaping = op_.shaping;
    // The softcap takes long over -inf, so there the padding comes after it.
    const SlotSet wanted = this->skipped() ? 0 : share.slots;
    const auto x = share.template fetch<T>(kLogits, wanted, shaping.caps() ? T(W{0}) : T(Loss::padding()));
    this->prepare(Team{1});
    Logits<Share> held{share.registers(), share};
    held.each([&](int i) { held.values[0][i] = x[i]; });
    if (Loss::kReader == Reader::general && shaping.turns())
      held.each([&](int i) { held.values[0][i] = shaping.oriented(held.values[0][i]); });
    if (shaping.caps()) shaping.softcap().apply(held);
    if (shaping.caps() || !Share::kFills) held.fill(~wanted, Loss::padding());
    return held;
  }

  /// It adds as log_softmax does, and so has its bits.
  template <class Held, class Form>
  [[nodiscard]] SOFTLY_DEVICE State reduce_held(Held& held, Form /*logarithmic*/) const {
    if (problem_.has(kFromState)) return this->given_state();
    const auto& u = held.values[0];
    const W max = held.max();
    W origin = reduction_.origin(max);
    const auto gap = [&](int i) { return reduction_.gap(u[i], origin); };
    W ties = 0;
    const W sum = held.sum([&](int i, W& partial) {
      reduction_.add(reduction_.weight(gap(i), true), u[i] == max, partial, ties);
    });
    State state{reduction_.state(max, sum, reduction_.postscale(), held.total(ties)), 0, 0, 0};
    origin = opaque(origin);
    if constexpr (Loss::kStats) {
      const W moment = held.sum(
          [&](int i, W& partial) { partial += reduction_.weight(gap(i), true) * reduction_.depth(gap(i)); });
      state.moment = moment * (reduction_.kDeepest * reduction_.postscale());
      // A warp's teams have different rows and shuffle together, so all of them look for a leader if one
      // needs to.
      if (!__any_sync(kWholeWarp, this->greedy())) return state;
      const State leader = find_leader(held);
      return this->greedy() ? leader : state;
    } else {
      if (this->smooths()) sum_gaps(held, gap, state);
      return state;
    }
  }

  template <class Share, class Held, class Form>
  SOFTLY_DEVICE void conclude(const Share& share, Held& held, Form /*logarithmic*/, const State& unchecked,
                              const State* /*own*/) const {
    const State total = this->checked(unchecked);
    // The slots that the ids name, and for cross_entropy its target's u.
    SlotSet named = 0;
    this->each_position(Team{1}, [&](uint64_t position) { named |= share.slot_at(position); });
    const W picked = Loss::kStats ? 0 : held.pick(named);
    this->write_results(
        Team{1}, total, share.owner(),
        [&](uint64_t position) { return (Loss::kStats ? share.slot_at(position) : named) != 0; },
        [&](uint64_t position) { return Loss::kStats ? held.pick(share.slot_at(position)) : picked; });
    if (op_.reduces) return;

    auto coefficients = this->coefficients(total);
    coefficients.origin = opaque(coefficients.origin);
    auto& u = held.values[0];
    if constexpr (Loss::kStats) {
      held.each([&](int i) {
        if (!has(named, i)) u[i] = this->gradient(coefficients, Flag<true>{}, u[i]);
      });
#pragma unroll 1
      for (; named != 0; named &= named - 1) {
        const SlotSet slot = named & -named;
        held.fill(slot,
                  this->gradient_at_id(coefficients, held.pick(slot), share.position(__ffs(int(slot)) - 1)));
      }
    } else {
      if (this->weighs()) {
        const auto weights = class_weights(share);
        held.each([&](int i) { u[i] = this->gradient(coefficients, Flag<false>{}, u[i], weights[i]); });
      } else {
        held.each([&](int i) { u[i] = this->gradient(coefficients, Flag<false>{}, u[i]); });
      }
      held.fill(named, this->gradient_at_id(coefficients, picked, this->position_of(this->only_id_)));
    }
    if (op_.shaping.caps()) {
      const auto x = share.template fetch<T>(kLogits, this->skipped() ? 0 : share.slots, T(W{0}));
      op_.shaping.softcap().apply_slopes(held, x);
    }
    if (!this->live(total)) held.fill(~SlotSet{0}, 0);
  }

  template <class Share, class Held>
  SOFTLY_DEVICE void put(const Share& share, const Held& held) const {
    share.template put<T>(held);
    if (share.leads) this->clear_padding(share.team.rank(), share.team.size);
  }

 private:
  /// Few calls need these, so they wait in local memory.
  template <class Share>
  [[nodiscard]] SOFTLY_DEVICE Values<W, Share::kSlots> class_weights(const Share& share) const {
    Values<W, Share::kSlots> weights;
#pragma unroll 1
    for (int i = 0; i < Share::kSlots; ++i)
      weights[i] = has(share.slots, i) ? this->class_weight(share.position(i)) : 0;
    return weights;
  }

  /// The sums of label smoothing.
  template <class Held, class Gap>
  SOFTLY_DEVICE void sum_gaps(Held& held, Gap gap, State& state) const {
    const auto sum = [&](auto weight) {
      return held.sum([&](int i, W& partial) {
        if (has(held.share.slots, i)) partial += gap(i) * reduction_.scale().slope * weight(i);
      });
    };
    if (this->weighs()) {
      const auto weights = class_weights(held.share);
      state.gaps = sum([&](int i) { return weights[i]; });
      state.mass = held.sum([&](int i, W& partial) { partial += weights[i]; });
    } else {
      state.gaps = sum([](int) { return W{1}; });
      state.mass = held.total(W(__popc(held.share.slots)));
    }
    state.gaps += 0;  // -0 becomes 0, since its sign would depend on the layout
  }

  /// Stands in for the sums in a greedy row.
  template <class Held>
  [[nodiscard]] SOFTLY_DEVICE State find_leader(const Held& held) const {
    W top = Loss::padding();
    int slot = 0;
    held.each([&](int i) {
      if (!Leader<W>::overtakes(held.values[0][i], top)) return;
      top = held.values[0][i];
      slot = i;
    });
    return merge_leaders(held.share.team,
                         Leader<W>::of(top, problem_.vocab_start + held.share.position(slot)));
  }
};

}  // namespace softly::cuda::losses
