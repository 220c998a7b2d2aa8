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
  Numbers<W> own;  // the whole gradient at a row's id, if it has only one
};

template <class V>
SOFTLY_INLINE V dense_gradient(V t, V level, V tilt, V smoothing, V class_weight) {
  return multiply_add(exp2(t), multiply_add(tilt, t, level), -smoothing * class_weight);
}

/// The source of that formula's values along a row.
template <class W>
struct RowGradient {
  LaneSet<W, false> set;
  Vec<W> max, rate, level, tilt, smoothing;

  [[nodiscard]] SOFTLY_INLINE Vec<W> get(int64_t i, auto mask) const {
    const auto [u, weight] = set.get(i, mask).at;
    return dense_gradient(exponent_of(u, max, rate), level, tilt, smoothing, weight);
  }
};

/// Forms that formula in the tile's room().
template <class W>
[[gnu::flatten, gnu::noinline]] void form_rows(const Tiles<W, false>& tiles, const Tile tile,
                                               const States<W>& states, const Coefficients<W>& row) {
  const LaneSet<W, false> sets = tiles.first_lane_set(tiles.read(tile), tile);
  const LogitPrefetcher prefetcher = tiles.first_prefetcher(tile);
  const Lines<W> room = tiles.room(tile);
  for (int64_t r = tile.row; r < tile.row + tile.rows; ++r) {
    W* const to = room.at(r - tile.row).data;
    if (tiles.skips(r)) {
      __builtin_memset(to, 0, tile.count * sizeof(W));
      continue;
    }
    const RowGradient<W> gradient{sets.after(r - tile.row),
                                  splat(states.field[kStateMax].at[r]),
                                  splat(states.field[kStateRate].at[r]),
                                  splat(row.level.at[r]),
                                  splat(row.tilt.at[r]),
                                  splat(row.smoothing.at[r])};
    sweep(Along<W>{}, Write<RowGradient<W>, W>{gradient, to, tile.count}, prefetcher.after(r - tile.row));
  }
}

/// The source of one class's cross-entropy gradient across a group's rows, with the term at their ids. A row
/// that is not counted gives 0, whatever it holds.
template <class W>
struct ClassGradient {
  const W* u;
  const States<W>& states;
  const Coefficients<W>& rows;
  const Numbers<W>& counted;
  const Numbers<W>& places;
  Vec<W> rate, place, weight;

  [[nodiscard]] SOFTLY_INLINE Vec<W> get(int64_t r, auto mask) const {
    const auto of = [&](const Numbers<W>& numbers) { return load(numbers.at + r, mask); };
    const Vec<W> t = exponent_of(load(u + r, mask), of(states.field[kStateMax]), rate);
    const Vec<W> dense = dense_gradient(t, of(rows.level), Vec<W>{}, of(rows.smoothing), weight);
    return of(places) == place ? of(rows.own) : of(counted) == 0 ? Vec<W>{} : dense;
  }
};

/// Forms that in the tile's room(), one class after another. The tile has all the group's rows, and `u` its
/// logits.
template <class W>
[[gnu::flatten, gnu::noinline]] void form_classes(const LossJob& job, const Tiles<W, true>& tiles,
                                                  const Tile tile, const Lines<W> u, const States<W>& states,
                                                  const Coefficients<W>& rows, const Ids<W>& ids,
                                                  const Numbers<W>& places, Vec<W> rate) {
  const W* const weights = tiles.first_lane_set(u, tile).weights;
  const LogitPrefetcher prefetcher = tiles.first_prefetcher(tile);
  const Lines<W> room = tiles.room(tile);
  const bool stream = job.plan.stream && tiles.writes_directly();
  const int64_t ahead = tiles.writes_directly() ? tile.rows : 0;
  for (int64_t line = 0; line < tile.count; ++line) {
    const ClassGradient<W> gradient{
        u.at(line).data,     states, rows, ids.counted, places, rate, splat(W(int32_t(line))),
        splat(weights[line])};
    write_line(gradient, room.at(line), tile.rows, ahead, stream, prefetcher.across(line, kLanes<W>));
  }
}

/// `form(tile)` puts the gradient of u in the tile's room().
template <class W, bool kAcross, class Form>
void write_gradient(const LossJob& job, const Tiles<W, kAcross>& tiles, Form form) {
  tiles.for_each(0, job.problem.classes, [&](const Tile& tile) {
    form(tile);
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
