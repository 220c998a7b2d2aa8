// A loss's passes over a share of its row in registers.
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
  using typename Base::Position;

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
    const auto x =
        share.template fetch<T>(kLogits, wanted(share), shaping.caps() ? T(W{0}) : T(Loss::padding()));
    if (!Share::kStaged) find_target(share);
    Logits<Share> held{share.registers(), share};
    held.each([&](int i) { held.values[0][i] = x[i]; });
    if (Loss::kReader == Reader::general && shaping.turns())
      held.each([&](int i) { held.values[0][i] = shaping.oriented(held.values[0][i]); });
    if (shaping.caps()) {
      shaping.softcap().apply(held);
      if (Share::kFills) held.template fill<Share::kFilled>(~share.slots, Loss::padding());
    }
    if (!Share::kFills) held.template fill<Share::kFilled>(~share.slots, Loss::padding());
    return held;
  }

  /// It adds as log_softmax does, and so has its bits. For cross_entropy it leaves each class's weight in
  /// place of its u.
  template <class Held, class Form>
  [[nodiscard]] SOFTLY_DEVICE State reduce_held(Held& held, Form /*logarithmic*/) {
    auto& u = held.values[0];
    own_max_ = held.max();
    W origin = reduction_.origin(own_max_);
    const auto gap = [&](int i) { return reduction_.gap(u[i], origin); };
    State state{};
    if (this->smooths()) sum_gaps(held, gap, state);
    origin = opaque(origin);
    W ties = 0;
    const W sum = held.sum([&](int i, W& partial) {
      const W weight = reduction_.weight(gap(i), true);
      reduction_.add(weight, u[i] == own_max_, partial, ties);
      if (!Loss::kStats) u[i] = weight;
    });
    state.softmax = reduction_.state(own_max_, sum, reduction_.postscale(), held.total(ties));
    if constexpr (Loss::kStats) {
      origin = opaque(origin);
      const W moment = held.sum(
          [&](int i, W& partial) { partial += reduction_.weight(gap(i), true) * reduction_.depth(gap(i)); });
      state.moment = moment * (reduction_.kDeepest * reduction_.postscale());
      // A warp's teams have different rows and shuffle together, so all of them look for a leader if one
      // needs to.
      if (__any_sync(kWholeWarp, this->greedy())) {
        const State leader = find_leader(held);
        if (this->greedy()) state = leader;
      }
    }
    return this->stored() ? this->given_state() : state;
  }

  template <class Share, class Held, class Form>
  SOFTLY_DEVICE void conclude(const Share& share, Held& held, Form /*logarithmic*/, const State& unchecked,
                              const State* /*own*/) {
    if (Share::kStaged) find_target(share);  // its id has had the time to arrive
    const State total = this->checked(unchecked);
    if constexpr (Loss::kStats) {
      conclude_stats(share, held, total);
    } else {
      conclude_loss(share, held, total);
    }
    if (op_.reduces) return;
    if (op_.shaping.caps())
      op_.shaping.softcap().apply_slopes(held, share.fetch(kLogits, wanted(share), T(W{0})));
    if (!this->live(total)) held.fill(~SlotSet{0}, 0);
  }

  template <class Share, class Held>
  SOFTLY_DEVICE void put(const Share& share, const Held& held) const {
    share.template put<T>(held);
    if (has_target_)
      share.template element<T>(kGradient, typename Share::Index(this->target())) = T(target_gradient_);
    if (share.leads) this->clear_padding(share.team.rank(), share.team.size);
  }

 private:
  template <class Share>
  SOFTLY_DEVICE void find_target(const Share& share) {
    this->prepare(Team{1});
    if constexpr (!Loss::kStats) {
      // The usual reader's ignored target has no position.
      has_target_ =
          (Loss::kReader == Reader::usual || !this->skipped()) && share.slot_at(this->target()) != 0;
      if (has_target_)
        target_logit_ = share.template element<const T>(kLogits, typename Share::Index(this->target()));
    }
  }

  /// Whether single elements are read is settled elsewhere: a tile is loaded before, and columns lie among
  /// others.
  template <class Share>
  [[nodiscard]] SOFTLY_DEVICE SlotSet wanted(const Share& share) const {
    return (Share::kWidth > 1 || Loss::kReader == Reader::general) && this->skipped() ? 0 : share.slots;
  }

  template <class Share, class Held>
  SOFTLY_DEVICE void conclude_loss(const Share& share, Held& held, const State& total) {
    this->write_loss(total, share.owner(), has_target_, target_logit_);
    if (op_.reduces) return;

    const auto coefficients = this->coefficients(total);
    target_gradient_ = this->logit_gradient_at_id(coefficients, total, target_logit_, this->target());
    // The weights count from the share's own maximum, and are prescaled. The level undoes that, unless it
    // would underflow.
    W level = coefficients.level * reduction_.weight(reduction_.gap(own_max_, coefficients.origin), false);
    auto& weights = held.values[0];
    if (level != 0 && fabs(level * reduction_.postscale()) < kLeastNormal<W>) {
      held.each([&](int i) { weights[i] *= reduction_.postscale(); });
    } else {
      level *= reduction_.postscale();
    }
    if (this->weighs()) {
      const auto of_classes = class_weights(share);
      held.each([&](int i) { weights[i] = fma(weights[i], level, -coefficients.smoothing * of_classes[i]); });
    } else {
      held.each([&](int i) { weights[i] = fma(weights[i], level, -coefficients.smoothing); });
    }
  }

  template <class Share, class Held>
  SOFTLY_DEVICE void conclude_stats(const Share& share, Held& held, const State& total) const {
    if (op_.reduces) {  // a load is cheaper than a search of the registers
      if (share.leads) this->write_all_results(share.team, total);
      return;
    }
    this->write_results(
        Team{1}, total, share.owner(), [&](Position position) { return share.slot_at(position) != 0; },
        [&](Position position) { return held.pick(share.slot_at(position)); });

    auto coefficients = this->coefficients(total);
    coefficients.origin = opaque(coefficients.origin);
    SlotSet named = 0;
    this->each_position(Team{1}, [&](Position position) { named |= share.slot_at(position); });
    named = opaque(named);
    auto& u = held.values[0];
    held.each([&](int i) {
      if (!has(named, i)) u[i] = this->gradient(coefficients, Flag<true>{}, u[i]);
    });
#pragma unroll 1
    for (; named != 0; named &= named - 1) {
      const SlotSet slot = named & -named;
      held.fill(slot,
                this->gradient_at_id(coefficients, held.pick(slot), share.position(__ffs(int(slot)) - 1)));
    }
  }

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
    using Share = std::decay_t<decltype(held.share)>;
    const SlotSet slots = opaque(held.share.slots);
    const auto sum = [&](auto weight) {
      return held.sum([&](int i, W& partial) {
        const W term = gap(i) * reduction_.scale().slope * weight(i);
        partial += i < Share::kFilled || has(slots, i / Share::kWidth * Share::kWidth) ? opaque(term) : 0;
      });
    };
    if (this->weighs()) {
      const auto weights = class_weights(held.share);
      state.gaps = sum([&](int i) { return weights[i]; });
      state.mass = held.sum([&](int i, W& partial) { partial += weights[i]; });
    } else {
      if (op_.has_results) state.gaps = sum([](int) { return W{1}; });  // the gradient needs only the mass
      state.mass = W(held.share.team.size == 1 ? __popc(slots) : int(problem_.length));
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

  W own_max_ = 0;
  // Only the thread whose share has the target of cross_entropy has these.
  bool has_target_ = false;
  T target_logit_ = T(W{0});
  W target_gradient_ = 0;
};

}  // namespace softly::cuda::losses
