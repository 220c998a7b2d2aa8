// The kernel for the losses of long rows. They are divided, staged in shared memory and summed as
// log_softmax's are, and so have its bits. A gradient is written from the same staged copy.
#include "cuda/losses/operation.cuh"
#include "cuda/rows/merge.cuh"
#include "cuda/rows/part.cuh"
#include "cuda/rows/part_place.cuh"
#include "cuda/rows/pieces.cuh"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace losses {
namespace {

template <class T>
using Staged = Part<T, kWarp, 1>;

/// Puts -inf in place of the elements that equal the maximum, and gives this lane's count of them. That takes
/// two instructions an element out of the sums' loop. Only the packs of lanes that say `has_max` are
/// searched, each lane's by the whole warp.
template <class T, class W>
SOFTLY_DEVICE W take_ties_out(const Staged<T>& part, W max, bool has_max) {
  constexpr int kWidth = kPack<T>;
  const int lane = Team{kWarp}.rank();
  W ties = 0;
  if (max == -kInfinity<W>) return lane == 0 ? 1 : 0;
  __syncwarp();  // no lane may overwrite an element that another still reads for the maximum
#pragma unroll 1
  for (uint32_t holders = __ballot_sync(kWholeWarp, has_max); holders != 0; holders &= holders - 1) {
#pragma unroll 1
    for (int j = (lane * kWarp + __ffs(int(holders)) - 1) * kWidth - part.lead[0]; j < part.count;
         j += kWarp * kWarp * kWidth) {
      const auto logits = widen(part.template read<kWidth>(0, j, true));
      unrolled<kWidth>([&](int i) {
        if (logits[i] != max) return;
        part.first[0][j + i] = T(-kInfinity<W>);
        ties += 1;
      });
    }
  }
  __syncwarp();  // no lane may sum a tie that another has yet to replace
  return ties;
}

/// The state of a warp's part, from one pass for the maximum and one for the sums.
template <class Op, class T = typename Op::Element>
SOFTLY_DEVICE typename Op::State reduce_part(const Op& op, const typename Op::Row& row,
                                             const Staged<T>& part) {
  using W = typename Op::W;
  constexpr int kWidth = kPack<T>;
  const RowLanes<kWarp, kWidth> lanes;
  const LossReduction<W>& reduction = row.reduction;
  const auto oriented = [&](const Pack<T, kWidth>& pack) {
    return generate<kWidth>([&, x = widen(pack)](int i) { return row.oriented(x[i]); });
  };

  auto top = repeat<kWidth>(std::conditional_t<Op::kGeneral, W, T>(-kInfinity<W>));
  part.each([&](const auto& packs) {
    if constexpr (Op::kGeneral) {
      top = larger(top, narrow<W>(oriented(packs[0])));
    } else {
      top = larger(top, packs[0]);
    }
  });
  const auto own_max = fold<1>(widen(top), Larger{});
  const W max = row.capped(lanes.max(own_max)[0]);
  const W origin = reduction.origin(max);

  Values<W, kWidth> sums{};
  Values<W, kWidth> further{};  // the moments, or the gaps
  Values<W, kWidth> masses{};
  Values<W, 1> ties{};
  const auto add_up = [&](auto has_ties, auto add_further) {
    part.each_start([&](int j) {
      const auto logits = oriented(part.template read<kWidth>(0, j, true));
      unrolled<kWidth>([&](int i) {
        const W u = row.capped(logits[i], max);
        const W gap = reduction.gap(u, origin);
        const W weight = reduction.weight(gap, true);
        reduction.add(weight, has_ties && u == max, sums[i], ties[0]);
        add_further(i, j + i, gap, weight);
      });
    });
  };
  const auto add_up_quickly = [&](auto add_further) {
    if (Op::kGeneral || op.problem.has(kGradient)) return add_up(Flag<true>{}, add_further);
    ties[0] = take_ties_out(part, max, own_max[0] == max);
    add_up(Flag<false>{}, add_further);
  };
  typename Op::State state{};
  if (op.moments) {
    add_up_quickly([&](int i, int /*j*/, W gap, W weight) {
      further[i] = fma(weight, reduction.depth(gap), further[i]);
    });
    state.moment = lanes.sum(further)[0] * (reduction.kDeepest * reduction.postscale());
  } else if (op.smooths) {
    add_up(Flag<true>{}, [&](int i, int j, W gap, W /*weight*/) {
      if (unsigned(j) >= unsigned(part.count)) return;
      const W weight = row.class_weight(part.position + j);
      further[i] = fma(gap * reduction.scale().slope, weight, further[i]);
      if (Op::kGeneral) masses[i] += weight;
    });
    state.gaps = lanes.sum(further)[0];
    state.mass = Op::kGeneral ? lanes.sum(masses)[0] : W(part.count);
  } else {
    add_up_quickly([](int, int, W, W) {});
  }
  state.softmax = reduction.state(max, lanes.sum(sums)[0], reduction.postscale(), lanes.sum(ties)[0]);
  return state;
}

/// Stands in for reduce_part() in a greedy row.
template <class Op, class T = typename Op::Element>
SOFTLY_DEVICE typename Op::State find_leader(const Op& op, const typename Op::Row& row,
                                             const Staged<T>& part) {
  using W = typename Op::W;
  const Team team{kWarp};
  W top = -kInfinity<W>;
  int place = 0;
#pragma unroll 1
  for (int j = team.rank(); j < part.count; j += kWarp) {
    const W u = row.capped(widen(part.first[0][j]));
    if (!Leader<W>::overtakes(u, top)) continue;
    top = u;
    place = j;
  }
  return merge_leaders(team, Leader<W>::of(top, op.problem.vocab_start + part.position + place));
}

template <class Op, class Range, class T = typename Op::Element>
SOFTLY_DEVICE void write_gradient(const typename Op::Row& row, const typename Op::State& total,
                                  const Staged<T>& part, const Range& range) {
  constexpr int kWidth = kPack<T>;
  const Team team{kWarp};
  const auto coefficients = row.coefficients(total);
  const auto packing = Packing<kWidth>::exact(range);
  const auto gradient = [&](auto tilts, auto x, int j) {
    return row.gradient(coefficients, tilts, x, part.position + j);
  };
  const auto write_packs = [&](auto tilts, auto aligned) {
    packing.template each_pack<(Op::kGeneral ? 1 : 2)>(team, [&](int j) {
      const auto x = widen(part.template read<kWidth>(0, j, aligned));
      store(range.begin + j,
            narrow<T>(generate<kWidth>([&](int i) { return gradient(tilts, x[i], j + i); })));
    });
  };
  part.template with_alignment<kWidth>(packing.head, [&](auto aligned) {
    Op::kGeneral || coefficients.tilt != 0 ? write_packs(Flag<true>{}, aligned)
                                           : write_packs(Flag<false>{}, aligned);
  });
  packing.each_loose(team,
                     [&](int j) { *range.at(j) = T(gradient(Flag<true>{}, widen(part.first[0][j]), j)); });
  __syncwarp();  // an id's gradient must land after what another lane has written there
  row.each_own_id(team, part.position, part.count, [&](int64_t position) {
    const int j = int(position - part.position);
    *range.at(j) = T(row.gradient_at_id(coefficients, widen(part.first[0][j]), position));
  });
}

template <class Op>
__global__ void __launch_bounds__(tuning::kMostThreads, Op::kGeneral || sizeof(typename Op::W) == 8 ? 2 : 3)
    staged_loss(const __grid_constant__ Op op, const StagedRows shape, const Pieces pieces) {
  using T = typename Op::Element;
  const LossProblem& problem = op.problem;
  const Team team{kWarp};
  const PartPlace<Op, kWarp> place(op, shape, pieces);
  typename Op::Row row(op, place.row);

  const auto range =
      row_range<const T>(problem, kLogits, place.row, place.first, row.skipped() ? 0 : place.count);
  const Staged<T> part{{shared_memory<T>(shape.parts_offset + place.team * shape.team_bytes) + range.lead()},
                       {range.lead()},
                       range.count,
                       place.first};
  const Loader<ThisWarp> loader(shape.copy, {shared_memory<uint64_t>() + 1 + place.team});
  loader.add(range, part.first[0], team, op.readable);
  // Without a gradient, one team finishes the row.
  const bool all_finish = problem.has(kGradient) && pieces.phase != Phase::reduce;
  const bool finishes = all_finish || place.gathers();
  if (finishes) row.prepare(team);
  typename Op::State total{};
  if (problem.has(kFromState)) {
    total = StoredState<typename Op::W>(problem, kFromState, place.row).read();
  } else if (pieces.phase == Phase::finish) {
    total = fetch_ending<Op>(pieces, place.row);
  }
  loader.finish();

  if (pieces.phase != Phase::finish) {
    part.pad(T(-kInfinity<typename Op::W>));
    total =
        place.merge(row, row.greedy() ? find_leader(op, row, part) : reduce_part(op, row, part), all_finish);
  }
  if (pieces.phase == Phase::reduce && place.leads()) leave_state(pieces, place.row, place.piece, total);
  if (pieces.phase == Phase::reduce || !place.present || !finishes) return;

  total = row.checked(total);
  if (!all_finish) return row.write_all_results(team, total);
  if (pieces.phase == Phase::whole || problem.has(kFromState)) {
    row.write_results(team, total, part.position, part.count, place.piece == 0 && place.part == 0,
                      [&](int64_t position) { return part.first[0][position - part.position]; });
  }
  const auto gradient = row_range<T>(problem, kGradient, place.row, place.first, place.count);
  row.live(total) ? write_gradient<Op>(row, total, part, gradient)
                  : fill(gradient, team, T(typename Op::W{0}));
  row.clear_padding((int64_t{place.piece} * shape.parts + place.part) * kWarp + team.rank(),
                    int64_t{pieces.count} * shape.parts * kWarp);
}

template <class Op>
void launch_phases(const Op& op, const LossLaunch& call) {
  const RowPlan& plan = call.plan.staged;
  const Phase first = op.problem.has(kFromState) ? Phase::finish : plan.split ? Phase::reduce : Phase::whole;
  Launch launch{
      call,
      plan,
      {first, int(plan.groups), int(plan.pieces), call.scratch + call.plan.states_offset, int(plan.pieces)}};
  const auto launch_phase = [&] {
    enqueue(staged_loss<Op>, grid_of(launch), launch, op, std::get<StagedRows>(plan.strategy), launch.pieces);
  };
  launch_phase();
  if (first != Phase::reduce) return;
  launch_merges(Loss<typename Op::Element, true>(call), launch);
  if (op.problem.has(kGradient)) launch_phase();
}

}  // namespace
}  // namespace losses

void launch_staged_loss(const LossLaunch& call) {
  losses::with_loss(call, [&](const auto& op) { losses::launch_phases(op, call); });
}

}  // namespace softly::cuda
