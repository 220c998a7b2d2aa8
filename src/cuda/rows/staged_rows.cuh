// The kernel for long rows. Each warp stages one part of a row in shared memory and reduces it to a state.
// The warps of a block or a cluster merge their states, and each writes its part's results. Parts are
// divided by position in the row, never by address, so alignment cannot change the bits.
#pragma once

#include "core/row_options.hpp"
#include "cuda/rows/operation.cuh"
#include "cuda/rows/part.cuh"
#include "cuda/rows/part_place.cuh"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

/// Copies the positions `kept` of a row to the warp's shared memory. `meanwhile()` runs while the copy is
/// under way.
template <class Op, class Meanwhile>
SOFTLY_DEVICE auto stage_part(const Op& op, const StagedRows& shape, int64_t row, const core::Span& kept,
                              Meanwhile meanwhile) {
  using T = typename Op::Element;
  // Shared memory holds the cluster's mbarrier, one for each warp's copy, the states, and then the parts.
  const int warp = int(threadIdx.x / kWarp);
  const Loader<ThisWarp> loader(shape.copy, {shared_memory<uint64_t>() + 1 + warp});
  Part<T, Op::kStreams> part;
  part.position = kept.begin;
  part.count = int(kept.end - kept.begin);
  unrolled<Op::kStreams>([&](int s) {
    const auto range = row_range<const T>(op.problem, input(s), row, part.position, part.count);
    part.lead[s] = range.lead();
    part.first[s] =
        shared_memory<T>(shape.parts_offset + (warp * Op::kStreams + s) * shape.part_bytes) + range.lead();
    loader.add(range, part.first[s], Team{kWarp}, shape.readable[s]);
  });
  meanwhile();
  loader.finish();
  return part;
}

/// A multiprocessor must fit so many blocks, which caps a thread's registers at 128, 80 or 64.
template <class Op>
constexpr int kStagedBlocks = 4 - (sizeof(typename Op::W) == 8 ? 1 : 0) -
                              (sizeof(typename Op::State) > 2 * sizeof(typename Op::W) ? 1 : 0);

template <class Op>
__global__ void __launch_bounds__(tuning::kMostThreads, kStagedBlocks<Op>)
    staged_rows(const __grid_constant__ Op op, const __grid_constant__ StagedRows shape,
                const __grid_constant__ Pieces pieces) {
  using T = typename Op::Element;
  if (shape.admits_later) overlap::admit_later();
  const PartPlace<Op> place(op.problem, shape.parts, pieces, Team{kWarp});
  typename Op::Row row(op, place.row);
  core::Span kept{place.first, place.first + place.count};
  if constexpr (Op::kReader != Reader::plain) kept = row.span().within(place.first, place.count);

  // Read once from memory. If the row has only a few results, one warp writes them.
  typename Op::State state{};
  const auto part = stage_part(op, shape, place.row, kept, [&] {
    if (!op.reduces || place.gathers()) row.prepare(Team{kWarp});
    if (pieces.phase == Phase::finish) state = row.earlier_state(pieces);
  });

  // Reduce the part, and merge the states of the block or cluster. The first launch of a split row ends here.
  if (pieces.phase != Phase::finish) {
    part.pad(T(Op::padding()));
    const RowLanes<kPack<T>> lanes(Team{kWarp});
    state = row.reduce(part, lanes)[0];
    int merge = 0;
    if constexpr (Op::kMerges > 1) {
      if (op.merges_twice) {  // a second reduction needs the first's state of the whole row
        auto whole = state;
        (void)place(row, whole, true, merge++);
        state = row.reduce_again(part, lanes, state, whole);
      }
    }
    if (!place(row, state, !op.reduces, merge)) return;
  }

  // Write once.
  if (place.present) row.write(place, part, state);
}

template <class Op>
void launch(const Op& op, const StagedRows& shape, const Launch& call) {
  enqueue(staged_rows<Op>, grid_of(call), call, op, shape, call.pieces);
}

}  // namespace softly::cuda
