// The first reading of a loss's logits, which reduces each row to its state.
#pragma once

#include "cpu/losses/state.hpp"
#include "cpu/losses/tiles.hpp"
#include "cpu/rows/merge_tree.hpp"
#include "cpu/rows/pieces.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

constexpr int64_t kFewestRowsThatShareFolds = 4;

template <bool kWithMoment, class W, bool kAcross>
SOFTLY_INLINE LossState<W> reduce_lane_set(const LaneSet<W, kAcross>& set, W rate, bool smooths,
                                           LogitPrefetcher prefetcher) {
  const auto step = set.step();
  const auto piece = reduce_piece(Weights<W, kWithMoment>(rate), step, set.u, set.end, Nowhere{}, prefetcher);
  LossState<W> state{};
  state.at[kStateMax] = piece.max;
  state.at[kStateRate] = splat(rate);
  state.at[kStateWeights] = piece.sums.at[0];
  state.at[kStateTies] = piece.sums.at[1];
  if constexpr (kWithMoment) {
    state.at[kStateMoment] = piece.sums.at[2];
  } else if (smooths) {
    auto gaps = sum_of_terms(Gaps<W>{}, step, set, set.end, piece.max, Nowhere{});
    sweep(step, gaps);
    const Bundle<W, 2> sums = kAcross ? gaps.sums : gaps.sums.total();
    state.at[kStateGaps] = sums.at[0];
    state.at[kStateMass] = sums.at[1];
  }
  return state;
}

/// Adds one tile to its rows' merge trees, and sets their states if it is their last. With kAcross, all rows
/// have one rate.
template <bool kWithMoment, class W, bool kAcross>
[[gnu::flatten, gnu::noinline]] void reduce_tile(const LossJob& job, const Tiles<W, kAcross>& tiles,
                                                 const Tile tile, States<W>& states) {
  constexpr int64_t kRows = LaneSet<W, kAcross>::kRows;
  const bool smooths = job.problem.label_smoothing > 0;
  const int levels = job.plan.levels;
  const int64_t piece = tile.first / (tuning::kPieceVectors * (kAcross ? 1 : kLanes<W>));
  const auto sets = tiles.first_lane_set(tiles.read(tile), tile);
  const LogitPrefetcher prefetcher = tiles.first_prefetcher(tile);
  for (int64_t r = tile.row; r < tile.row + tile.rows; r += kRows) {
    if (tiles.skips(r)) continue;
    const W rate = states.field[kStateRate].at[r];
    LossState<W> state =
        reduce_lane_set<kWithMoment>(sets.after(r - tile.row), rate, smooths, prefetcher.after(r - tile.row));
    if (levels > 0) {
      const Merger<W> merger(splat(rate));
      const MergeTree<Merger<W>> tree{static_cast<LossState<W>*>(tiles.spare()) +
                                      (r - tile.row) / kRows * levels};
      tree.add(merger, piece, state);
      if (tile.first + tile.count < job.problem.classes) continue;
      state = tree.total(merger, piece + 1);
    }
    if constexpr (kAcross) {
      states.set_lanes(r, state);
    } else {
      for_each_index<kStatePicked>([&](int i) { states.field[i].at[r] = state.at[i][0]; });
    }
  }
}

/// The same for several rows of one piece, without label smoothing. As softmax's ShortRows do, a lane set of
/// them shares each fold, for which a row alone would wait.
template <bool kWithMoment, class W>
[[gnu::flatten, gnu::noinline]] void reduce_short_rows(const Tiles<W, false>& tiles, const Tile tile,
                                                       States<W>& states) {
  using Op = Weights<W, kWithMoment>;
  const Lines<W> u = tiles.read(tile);
  const LogitPrefetcher prefetcher = tiles.first_prefetcher(tile);
  for (int64_t first = tile.row, end = tile.row + tile.rows; first < end; first += kLanes<W>) {
    const First rows{int(smaller<int64_t>(kLanes<W>, end - first))};
    const auto is_read = [&](int lane) { return lane < rows.count && !tiles.skips(first + lane); };
    const auto row = [&](int lane) { return u.at(first + lane - tile.row); };
    // Calls visit(lane, ...) for the rows that are read. Four share a loop where they can, and so its
    // overhead.
    const auto for_each_read = [&](auto visit) {
      for (int four = 0; four < rows.count; four += 4) {
        if (kLanes<W> >= 4 && is_read(four) && is_read(four + 1) && is_read(four + 2) && is_read(four + 3)) {
          visit(four, four + 1, four + 2, four + 3);
          continue;
        }
        for (int lane = four; lane < four + 4; ++lane) {
          if (is_read(lane)) visit(lane);
        }
      }
    };

    Vec<W> maxima[kLanes<W>];
    for_each_index<kLanes<W>>([&](int lane) { maxima[lane] = splat(Format<W>::kLowest); });
    for_each_read([&](auto... lane) {
      [&](auto... find) {
        sweep(Along<W>{}, find...);
        ((maxima[lane] = find.max), ...);
      }(FindMax<Op, Lines<W>>{row(lane), tile.count}...);
    });
    Numbers<W>& max = states.field[kStateMax];
    max.set_first(first, rows, fold_each<W>([&](int lane) { return maxima[lane]; }, Larger{}));

    typename Op::Sums sums[kLanes<W>];
    for_each_index<kLanes<W>>([&](int lane) { sums[lane] = {}; });
    for_each_read([&](auto... lane) {
      [&](auto... sum) {
        sweep(Along<W>{}, sum..., prefetcher.after(first + lane - tile.row)...);
        ((sums[lane] = sum.sums), ...);
      }(sum_of_terms(Op(states.field[kStateRate].at[first + lane]), Along<W>{}, row(lane), tile.count,
                     splat(max.at[first + lane]), Nowhere{})...);
    });
    const auto totals = Op::Sums::totals(sums);
    for_each_index<kWithMoment ? 3 : 2>(
        [&](int i) { states.field[kStateWeights + i].set_first(first, rows, totals.at[i]); });
  }
}

template <bool kWithMoment, class W, bool kAcross>
void reduce_any_tile(const LossJob& job, const Tiles<W, kAcross>& tiles, const Tile& tile,
                     States<W>& states) {
  if constexpr (!kAcross) {
    if (tile.rows >= kFewestRowsThatShareFolds && job.plan.levels == 0 && job.problem.label_smoothing == 0)
      return reduce_short_rows<kWithMoment>(tiles, tile, states);
  }
  reduce_tile<kWithMoment>(job, tiles, tile, states);
}

/// A row that is not read, or has no classes, is left with an empty state.
template <class W, bool kAcross>
void reduce(const Group<W>& group, const Tiles<W, kAcross>& tiles, const Numbers<W>& rates,
            States<W>& states) {
  group.by_lanes([&](int64_t r) {
    LossState<W> nothing{};
    nothing.at[kStateMax] = splat(Format<W>::kLowest);
    nothing.at[kStateRate] = rates.lanes(r);
    states.set_lanes(r, nothing);
  });
  const LossJob& job = group.job();
  tiles.for_each(0, job.problem.classes, [&](const Tile& tile) {
    if constexpr (!kAcross) {  // token_stats runs along the last axis
      if (job.problem.task == Task::token_stats) return reduce_any_tile<true>(job, tiles, tile, states);
    }
    reduce_any_tile<false>(job, tiles, tile, states);
  });
}

}  // namespace softly::cpu::SOFTLY_ISA::losses
