// The kernel for long rows, and for rows with options. Each team stages one part of a row in shared memory
// and reduces it to a state. The teams of a block or a cluster merge their states once, and each writes its
// part's results. Parts are divided by position in the row, never by address, so alignment cannot change the
// bits.
#include "cuda/rows/part.cuh"
#include "cuda/rows/part_place.cuh"
#include "cuda/rows/tuning.hpp"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

/// Copies the team's part to shared memory and applies the options to it. Only what lies in the row's span is
/// read, so the result may be shorter than `place` says. `meanwhile()` runs while the copy is under way.
template <class S, class Op, int Lanes, class Meanwhile>
SOFTLY_DEVICE auto stage_part(const Op& op, const StagedRows& shape, const PartPlace<Op, Lanes>& place,
                              const typename Op::Row& row, Meanwhile meanwhile) {
  using T = typename Op::Element;
  // Shared memory holds the cluster's mbarrier, one for each warp's copy, the states, and then the parts.
  const bulk::Mbarrier loaded{shared_memory<uint64_t>() + 1 + threadIdx.x / kWarp};
  char* const room = shared_memory(shape.parts_offset + place.team * shape.team_bytes);
  Part<T, Lanes, Op::kStreams> staged;
  staged.position = place.first;
  staged.count = place.count;
  if constexpr (Op::kOptions) {
    const core::Span kept = row.options.span().within(place.first, place.count);
    staged.position = kept.begin;
    staged.count = int(kept.end - kept.begin);
  }
  const Loader<ThisWarp> loader(shape.copy, loaded);
  unrolled<Op::kStreams>([&](int s) {
    const auto range = row_range<const T>(op.problem, Op::input(s), place.row, staged.position, staged.count);
    staged.lead[s] = range.lead();
    staged.first[s] = reinterpret_cast<T*>(room + s * shape.part_bytes) + range.lead();
    loader.add(range, staged.first[s], Team{Lanes}, op.readable[s]);
  });
  meanwhile();
  loader.finish();
  const auto part = [&] {
    if constexpr (Op::kOptions) {
      return apply_options<S, Op>(row, staged, room + shape.part_bytes);
    } else {
      return staged;
    }
  }();
  part.pad(S(Op::padding()));
  return part;
}

/// Writes `result` to the team's positions `before` the row's span, or else to those after it.
template <class Op, int Lanes, class Part>
SOFTLY_DEVICE void fill_outside_span(const Op& op, const PartPlace<Op, Lanes>& place, const Part& part,
                                     bool before, typename Op::W result) {
  const int64_t from = before ? place.first : part.position + part.count;
  const int size = int((before ? part.position : place.first + place.count) - from);
  if (size == 0) return;
  op.with_output_type([&](auto type) {
    using Out = decltype(type);
    fill(row_range<Out>(op.problem, core::kOutput, place.row, from, size), Team{Lanes}, Out(result));
  });
}

/// The blocks that a multiprocessor must fit, which caps a thread's registers at 128, 80 or 64.
template <class Op, class S>
constexpr int kResidentBlocks = sizeof(S) > sizeof(typename Op::Element)           ? 2
                                : sizeof(S) == 8 || Op::kReader == Reader::general ? 3
                                                                                   : 4;

/// `S` is the type of a part's elements once the options are applied: the input's, or the working type for
/// rounded logits.
template <class Op, int Lanes, class S>
__global__ void __launch_bounds__(tuning::kMostThreads, kResidentBlocks<Op, S>)
    staged_rows(const __grid_constant__ Op op, const StagedRows shape, const Pieces pieces) {
  const PartPlace<Op, Lanes> place(op, shape, pieces);
  const typename Op::Row row(op, place.row);

  // Read once from memory. The second launch of a split row also fetches the ending that the merge has left.
  typename Op::Ending ending{};
  const auto part = stage_part<S>(op, shape, place, row, [&] {
    if (pieces.phase == Phase::finish) ending = fetch_ending<Op>(pieces, place.row);
  });

  // Reduce the part, and merge the states of the block or cluster. The first launch of a split row ends here.
  if (pieces.phase != Phase::finish) {
    const auto state = place.merge(row, row.reduce(part, RowLanes<Lanes, kPack<typename Op::Element>>{})[0]);
    if (pieces.phase == Phase::reduce) {
      if (place.leads()) leave_state(pieces, place.row, place.piece, state);
      return;
    }
    op.with_form([&](auto form) { ending = row.finish(state, form, place.leads() && place.piece == 0); });
  }

  // Write once. logsumexp has one result a row, which finish() has written.
  if (op.reduces) return;
  op.with_form([&](auto form) {
    op.with_output_type(
        [&](auto type) { write_part<decltype(type)>(op, row, place.row, form, ending, part); });
  });
  if constexpr (Op::kOptions) {
    typename Op::W excluded = 0;
    op.with_form([&](auto form) { excluded = row.excluded(form, ending); });
#pragma unroll 1
    for (int side = 0; side < 2; ++side) fill_outside_span(op, place, part, side == 0, excluded);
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
