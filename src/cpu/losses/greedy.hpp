// token_stats at temperature 0: finds a row's leader, its argmax, and makes that a one-hot distribution.
#pragma once

#include "core/losses/greedy.hpp"
#include "cpu/losses/state.hpp"
#include "cpu/losses/tiles.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

template <class W>
SOFTLY_INLINE bool is_greedy(const States<W>& states, int64_t r) {
  return states.field[kStateRate].at[r] == kGreedyRate;
}

template <class W>
SOFTLY_INLINE Leader<W> leader_of(const States<W>& states, int64_t r) {
  return {states.field[kStateMax].at[r], states.field[kStateIdHigh].at[r], states.field[kStateIdLow].at[r]};
}

/// Gives row `r` the state of a greedy row, and leaves its count of held ids.
template <class W>
SOFTLY_INLINE void set_leader(States<W>& states, int64_t r, const Leader<W>& leader) {
  for (int i = 0; i < kStateHeld; ++i) states.field[i].at[r] = 0;
  states.field[kStateRate].at[r] = kGreedyRate;
  states.field[kStateMax].at[r] = leader.logit;
  states.field[kStateIdHigh].at[r] = leader.id_high;
  states.field[kStateIdLow].at[r] = leader.id_low;
}

/// The leader once `count` more classes, from `first_id` on, have been seen. Their logits are `u`.
template <class W>
SOFTLY_INLINE Leader<W> advance(const Leader<W>& leader, const W* u, int64_t count, int64_t first_id) {
  Vec<W> max = splat(-kInfinity<W>);
  Vec<W> nans{};
  const auto see = [&](Vec<W> v) {
    max = larger(v, max);
    nans = v >= -kInfinity<W> ? nans : v;
  };
  int64_t i = 0;
  for (; i + kLanes<W> <= count; i += kLanes<W>) see(load(u + i, Whole{}));
  if (i < count) see(load(u + i, First{int(count - i)}));
  if (fold(nans, Add{})[0] != 0) return {kNan<W>, 0, 0};

  const W top = fold(max, Larger{})[0];
  if (!Leader<W>::overtakes(top, leader.logit)) return leader;
  for (i = 0; i + 1 < count && u[i] != top;) ++i;
  return Leader<W>::of(top, first_id + i);
}

/// Sets the state of each row that `tiles` does not skip to its leader.
template <class W>
[[gnu::flatten, gnu::noinline]] void find_leaders(const Group<W>& group, const Tiles<W, false>& tiles,
                                                  States<W>& states) {
  const LossProblem& problem = group.job().problem;
  for (int64_t r = 0; r < group.rows(); ++r) {
    if (!tiles.skips(r)) set_leader(states, r, Leader<W>::none());
  }
  tiles.for_each(0, problem.classes, [&](const Tile& tile) {
    const Lines<W> u = tiles.read(tile);
    for (int64_t r = tile.row; r < tile.row + tile.rows; ++r) {
      if (tiles.skips(r)) continue;
      set_leader(states, r,
                 advance(leader_of(states, r), tiles.place(u, tile, r, tile.first), tile.count,
                         problem.vocab_start + tile.first));
    }
  });
}

/// Makes a greedy row's state that of the logits [0, -inf, ...], from which the usual formulas give its
/// results. The leader's id stays, and Leader::logprob() then gives each token's logit.
template <class W>
SOFTLY_INLINE void make_one_hot(States<W>& states, int64_t r) {
  states.field[kStateWeights].at[r] = leader_of(states, r).valid() ? 0 : kNan<W>;
  states.field[kStateTies].at[r] = 1;
  states.field[kStateMax].at[r] = 0;
}

}  // namespace softly::cpu::SOFTLY_ISA::losses
