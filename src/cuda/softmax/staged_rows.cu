// Long rows. Each team of lanes stages one part of a row in shared memory and reduces it; the teams of a
// block or a cluster swap their states once; and each writes its part. Parts are cut by position in the row,
// never by address, so alignment cannot change the bits.
#include "cuda/rows/part.cuh"
#include "cuda/rows/part_place.cuh"
#include "cuda/rows/pieces.cuh"
#include "cuda/rows/tuning.hpp"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

/// `S` is the type that the passes read: the input's, or the working type for rounded logits.
template <class Op, int Lanes, class S>
__global__ void __launch_bounds__(tuning::kMostThreads, sizeof(S) > sizeof(typename Op::Element) ? 2
                                                        : sizeof(S) == 8 || Op::kReader == Reader::general
                                                            ? 3
                                                            : 4)
    staged_rows(const __grid_constant__ Op op, const StagedRows shape, const Pieces pieces) {
  using T = typename Op::Element;
  const auto& problem = op.problem;
  const Team team{Lanes};
  const PartPlace<Op, Lanes> place(op, shape, pieces);
  const typename Op::Row row(op, place.row);
  const int64_t first = place.first;
  const int count = place.count;

  // Shared memory holds the teams' barrier, one for each warp's copy, the states, and then the tiles.
  const bulk::Mbarrier loaded{shared_memory<uint64_t>() + 1 + threadIdx.x / kWarp};
  char* const room = shared_memory(shape.parts_offset + place.team * shape.team_bytes);
  Part<T, Lanes, Op::kStreams> staged;
  staged.position = first;
  staged.count = count;
  if constexpr (Op::kOptions) {
    const core::Span kept = row.options.span().within(first, count);
    staged.position = kept.begin;
    staged.count = int(kept.end - kept.begin);
  }
  const Loader<ThisWarp> loader(shape.copy, loaded);
  unrolled<Op::kStreams>([&](int s) {
    const auto range = row_range<const T>(problem, Op::input(s), place.row, staged.position, staged.count);
    staged.lead[s] = range.lead();
    staged.first[s] = reinterpret_cast<T*>(room + s * shape.part_bytes) + range.lead();
    loader.add(range, staged.first[s], team, op.readable[s]);
  });
  typename Op::Ending ending{};
  if (pieces.phase == Phase::finish) ending = fetch_ending<Op>(pieces, place.row);
  loader.finish();
  const auto part = [&] {
    if constexpr (Op::kOptions) {
      return apply_options<S, Op>(row, staged, room + shape.part_bytes);
    } else {
      return staged;
    }
  }();
  using Applied = decltype(part);
  part.pad(typename Applied::Element(Op::padding()));

  if (pieces.phase != Phase::finish) {
    const auto total = place.merge(row, row.reduce(part, RowLanes<Lanes, Applied::kWidth>{})[0]);
    if (pieces.phase == Phase::reduce) {
      if (place.leads()) leave_state(pieces, place.row, place.piece, total);
      return;
    }
    op.with_form([&](auto form) { ending = row.finish(total, form, place.leads() && place.piece == 0); });
  }
  if (op.reduces) return;
  op.with_form([&](auto form) {
    op.with_output_type(
        [&](auto type) { write_part<decltype(type)>(op, row, place.row, form, ending, part); });
  });
  if constexpr (Op::kOptions) {
    typename Op::W outside = 0;
    op.with_form([&](auto form) { outside = row.excluded(form, ending); });
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const int64_t from = side == 0 ? first : part.position + part.count;
      const int size = int((side == 0 ? part.position : first + count) - from);
      if (size == 0) continue;
      op.with_output_type([&](auto type) {
        fill(row_range<decltype(type)>(problem, core::kOutput, place.row, from, size), team,
             decltype(type)(outside));
      });
    }
  }
}

template <Reader R, int Lanes>
void launch_as(const StagedRows& shape, const Launch& call) {
  with_operation<R>(call.problem, [&](const auto& op) {
    using Op = std::decay_t<decltype(op)>;
    using T = typename Op::Element;
    using Rounded = std::conditional_t<Op::kOptions && Op::kStreams == 1, typename Op::W, T>;
    enqueue(op.factors.rounds ? staged_rows<Op, Lanes, Rounded> : staged_rows<Op, Lanes, T>, grid_of(call),
            call, op, shape, call.pieces);
  });
}

}  // namespace

void launch(const StagedRows& shape, const Launch& call) {
  if (call.plan.reader == Reader::plain) return launch_as<Reader::plain, kWarp>(shape, call);
  if (call.plan.reader == Reader::masked) return launch_as<Reader::masked, kWarp>(shape, call);
  if (shape.lanes == kWarp) return launch_as<Reader::general, kWarp>(shape, call);
  launch_as<Reader::general, tuning::kSmallTeam>(shape, call);
}

Probe probe_kernel() {
  return {reinterpret_cast<const void*>(staged_rows<Forward<float, Reader::plain>, kWarp, float>),
          tuning::kMostThreads};
}

}  // namespace softly::cuda
