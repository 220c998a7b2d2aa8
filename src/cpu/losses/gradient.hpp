// The second reading of a loss's logits, which writes their gradient.
#pragma once

#include "cpu/losses/state.hpp"
#include "cpu/losses/tiles.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

/// Apart from softcap's slope and the further term at each id, every gradient of the losses is
///
///     2^t * (level + tilt * t) - smoothing * the class weight
///
/// where 2^t is the class's unnormalised probability, and these three numbers belong to the row.
template <class W>
struct Coefficients {
  Numbers<W> level;
  Numbers<W> tilt;
  Numbers<W> smoothing;
};

/// The source of that formula's values. A lane that is not live gives 0, whatever it holds.
template <class W, bool kAcross>
struct DenseGradient {
  LaneSet<W, kAcross> set;
  Vec<W> max, rate, level, tilt, smoothing, live;

  [[nodiscard]] SOFTLY_INLINE Vec<W> get(int64_t i, auto mask) const {
    const auto [u, weight] = set.get(i, mask).at;
    const Vec<W> t = exponent_of(u, max, rate);
    const Vec<W> gradient = multiply_add(exp2(t), multiply_add(tilt, t, level), -smoothing * weight);
    if constexpr (kAcross) return live == 0 ? Vec<W>{} : gradient;
    return gradient;
  }
};

template <class W, bool kAcross>
[[gnu::flatten, gnu::noinline]] void form_dense_gradient(const Tiles<W, kAcross>& tiles, const Tile tile,
                                                         const States<W>& states, const Coefficients<W>& row,
                                                         const Numbers<W>& live) {
  using LaneSet = LaneSet<W, kAcross>;
  const Lines<W> u = tiles.read(tile);
  const Lines<W> room = tiles.room(tile);
  for (int64_t r = tile.row; r < tile.row + tile.rows; r += LaneSet::kRows) {
    W* const to = tiles.place(room, tile, r, tile.first);
    if (tiles.skips(r)) {
      __builtin_memset(to, 0, tile.count * sizeof(W));
      continue;
    }
    const DenseGradient<W, kAcross> gradient{tiles.lane_set(u, tile, r),
                                             tiles.of(states.field[kStateMax], r),
                                             tiles.of(states.field[kStateRate], r),
                                             tiles.of(row.level, r),
                                             tiles.of(row.tilt, r),
                                             tiles.of(row.smoothing, r),
                                             tiles.of(live, r)};
    sweep(LaneSet::step(), Write<DenseGradient<W, kAcross>, W>{gradient, to, gradient.set.end},
          tiles.prefetcher(tile, r));
  }
}

/// `add_id_terms(tile)` adds the terms at the ids to the tile's room(), before that is rounded.
template <class W, bool kAcross, class AddIdTerms>
void write_gradient(const LossJob& job, const Tiles<W, kAcross>& tiles, const States<W>& states,
                    const Coefficients<W>& coefficients, const Numbers<W>& live, AddIdTerms add_id_terms) {
  tiles.for_each(0, job.problem.classes, [&](const Tile& tile) {
    form_dense_gradient(tiles, tile, states, coefficients, live);
    add_id_terms(tile);
    if (const Shaping<W> shaping = tiles.shaping(); shaping.caps()) {
      tiles.update(tile, [shaping, work = tiles.work(), raw = tiles.raw()](int64_t i, int64_t /*r*/) {
        return shaping.through_cap(work.get(i, Whole{}), raw.get(i, Whole{}));
      });
    }
    if (!tiles.writes_directly()) tiles.write(tile);
  });
  if (job.problem.classes == job.problem.length) return;
  __builtin_memset(tiles.work().data, 0, job.plan.tile_bytes);
  tiles.for_each(job.problem.classes, job.problem.length, [&](const Tile& padding) { tiles.write(padding); });
}

}  // namespace softly::cpu::SOFTLY_ISA::losses
