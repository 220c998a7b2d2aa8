// The mergeable state of a loss's row: log_softmax's own, with the further sums that entropy and label
// smoothing need.
#pragma once

#include <softly/device/state.cuh>

#include "core/losses/greedy.hpp"
#include "cuda/losses/plan.hpp"
#include "cuda/rows/lanes.cuh"

namespace softly::cuda::losses {

using namespace core::loss;
using softly::device::SoftmaxState;

/// The sums are over the classes, with t = z - max.
template <class W>
struct LossState {
  SoftmaxState<W> softmax;
  W moment;  // the sum of t * exp(t)
  W gaps;    // the sum of t * the class's weight
  W mass;    // and the sum of those weights

  // A greedy row has only a leader, in the fields that core/losses/greedy.hpp names.
  static SOFTLY_DEVICE LossState of(const Leader<W>& leader) {
    return {{leader.logit, 0}, 0, leader.id_high, leader.id_low};
  }
  [[nodiscard]] SOFTLY_DEVICE Leader<W> leader() const { return {softmax.max, gaps, mass}; }
};

static_assert(kStateIdHigh == kStateGaps && kStateIdLow == kStateMass);

/// Merges each lane's leader, its argmax, into a greedy row's state. Every lane of the team gets it.
template <class W>
SOFTLY_DEVICE LossState<W> merge_leaders(Team team, Leader<W> own) {
#pragma unroll 1
  for (int step = team.size / 2; step > 0; step /= 2) {
    const auto swap = [&](W field) { return __shfl_xor_sync(kWholeWarp, field, step); };
    own = own.merged({swap(own.logit), swap(own.id_high), swap(own.id_low)});
  }
  return LossState<W>::of(own);
}

/// The same from the states state_at(0), ..., state_at(count - 1).
template <class W, class Count, class StateAt>
SOFTLY_DEVICE LossState<W> merge_leaders(Team team, Count count, StateAt state_at) {
  auto own = Leader<W>::none();
  team.deal(count, [&](int i) { own = own.merged(state_at(i).leader()); });
  return merge_leaders(team, own);
}

/// In the caller's states, these two fields hold what a merge needs of the scale.
constexpr StateField kStateSlope2 = kStateRate;
constexpr StateField kStateShrink = kStateTies;

/// log_softmax's reduction at one row's scale, extended to a LossState.
template <class W>
class LossReduction : public SoftmaxReduction<SoftmaxState<W>, LossReduction<W>> {
  using Base = SoftmaxReduction<SoftmaxState<W>, LossReduction>;

 public:
  using State = LossState<W>;
  static_assert(sizeof(State) == LossPlan::kStateFields * sizeof(W));

  /// `length` is the most terms in a sum.
  SOFTLY_INLINE LossReduction(const detail::Scale<W>& scale, int64_t length) : scale_(scale) {
    for (; length > 0; length /= 2) {
      prescale_log2_ += 1;
      postscale_ /= 2;
    }
  }

  [[nodiscard]] SOFTLY_INLINE const detail::Scale<W>& scale() const { return scale_; }
  SOFTLY_DEVICE void set_scale(const detail::Scale<W>& scale) { scale_ = scale; }
  static SOFTLY_DEVICE W boosted(W value) { return value; }
  [[nodiscard]] SOFTLY_DEVICE W prescale_log2() const { return prescale_log2_; }
  [[nodiscard]] SOFTLY_DEVICE W postscale() const { return postscale_; }

  /// Below this t, exp(t) is 0 even in f64.
  static constexpr W kDeepest = -0x1p12;

  /// t / kDeepest, clamped to 1 so that its product with a weight of 0 is 0 even at t = -inf. In f32 it is
  /// one instruction.
  [[nodiscard]] SOFTLY_DEVICE W depth(W gap) const {
    const W share = gap * (scale_.slope / kDeepest);
    return sizeof(W) == 4 ? __saturatef(share) : fmin(share, W{1});
  }

  /// max(t, kDeepest).
  [[nodiscard]] SOFTLY_DEVICE W finite_exponent(W gap) const { return depth(gap) * kDeepest; }

  /// Merges state_at(0), ..., state_at(count - 1). A state whose maximum lies d <= 0 from the total's adds
  ///
  ///     exp(d) * (moment + d * (1 + rest))  to the moment, and
  ///     gaps + d * mass                     to the gaps.
  ///
  /// The sums that are not asked for are 0.
  template <class Count, class StateAt>
  [[nodiscard]] SOFTLY_DEVICE State merge_all(Team team, Count count, StateAt state_at, bool moments,
                                              bool gaps) const {
    State total{Base::merge(team, count, [&](int i) { return state_at(i).softmax; }), 0, 0, 0};
    if (!moments && !gaps) return total;
    team.deal(count, [&](int i) {
      const State one = state_at(i);
      const W fall = this->gap(one.softmax.max, this->origin(total.softmax.max));
      if (moments)
        total.moment +=
            this->weight(fall, false) * fma(1 + one.softmax.rest, finite_exponent(fall), one.moment);
      total.gaps += one.mass == 0 ? one.gaps : fma(one.mass, fall * scale_.slope, one.gaps);
      total.mass += one.mass;
    });
    if (moments) total.moment = team.reduce(total.moment, Plus{});
    if (gaps) total.gaps = team.reduce(total.gaps, Plus{});
    if (gaps) total.mass = team.reduce(total.mass, Plus{});
    return total;
  }

 private:
  detail::Scale<W> scale_;
  W prescale_log2_ = 0;
  W postscale_ = 1;
};

/// A row's state in the caller's memory, with the fields of StateField.
template <class W>
struct StoredState {
  W* fields;
  int64_t step;

  template <class Problem>
  SOFTLY_DEVICE StoredState(const Problem& problem, core::Operand operand, int64_t row, int64_t shift = 0)
      : fields(static_cast<W*>(problem.array[operand].data) + problem.row_offset(operand, row) + shift),
        step(problem.step[operand]) {}

  [[nodiscard]] SOFTLY_DEVICE W& operator[](int64_t field) const { return fields[field * step]; }

  [[nodiscard]] SOFTLY_DEVICE LossState<W> read() const {
    const StoredState& own = *this;
    return {{own[kStateMax], own[kStateWeights]}, own[kStateMoment], own[kStateGaps], own[kStateMass]};
  }

  SOFTLY_DEVICE void write(const LossState<W>& state, const detail::Scale<W>& scale, W held,
                           bool greedy) const {
    const StoredState& own = *this;
    own[kStateMax] = state.softmax.max;
    own[kStateSlope2] = greedy ? W{kGreedyRate} : scale.slope2;
    own[kStateWeights] = state.softmax.rest;
    own[kStateShrink] = scale.shrink;
    own[kStateMoment] = state.moment;
    own[kStateGaps] = state.gaps;
    own[kStateMass] = state.mass;
    own[kStateHeld] = held;
  }
};

}  // namespace softly::cuda::losses
