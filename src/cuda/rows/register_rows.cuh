// The kernel for rows that go straight into registers. A team loads a short row, or a part of a long one,
// transforms it there, and stores it.
#pragma once

#include "cuda/rows/direct_share.cuh"
#include "cuda/rows/dispatch.cuh"
#include "cuda/rows/part_place.cuh"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

/// A plain operation has a kernel for each layout of packs, of which a row fills more than half.
template <class Op, int Lanes, int Slots>
__global__ void plain_register_rows(const __grid_constant__ Op op) {
  constexpr int kWidth = kPack<typename Op::Element>;
  using Base = Share<Op, kWidth, Slots, kWidth, Slots / 2 + 1>;
  const Team team{Lanes};
  const int length = int(op.problem.length);
  const int first = team.rank() * kWidth;
  const int64_t row = int64_t(blockIdx.x) * (blockDim.x / Lanes) + threadIdx.x / Lanes;
  // Lanes past the last row stay for the shuffles, with an empty row.
  const bool present = row < op.problem.rows;
  const Base share(team, Divisor(Lanes * kWidth), core::ceil_div<unsigned>(length, Lanes), row, first,
                   present ? length - first : 0, present);
  transform_share(op, DirectShare<Op, Base>(share, op, false), NoMerge{});
}

/// With `Long` a row may have several parts. The usual reader has other kernels for short rows, so there its
/// teams are whole warps, and only with `Spans` do they skip slots.
template <class Op, int Width, int Slots, bool Long, bool Spans = Long>
__global__ void __launch_bounds__(Bounds<Op, Width, Slots>::kThreads, Bounds<Op, Width, Slots>::kBlocks)
    register_rows(const __grid_constant__ Op op, const __grid_constant__ RegisterRows shape,
                  const __grid_constant__ Pieces pieces) {
  using T = typename Op::Element;
  using Index = IndexOf<Op>;
  constexpr bool kWarps = Long && Op::kReader == Reader::usual;
  constexpr int kAlways = Spans || Op::kReader == Reader::general ? 1 : Long ? Slots : Slots / 2 + 1;
  using Base = Share<Op, Width, Slots, (Width > 1 ? Width : 4), kAlways>;
  const Team team{kWarps ? kWarp : shape.parts.lanes};
  const int offset = team.rank() * Width;
  const auto transform = [&](Index row, Index first, int count, bool leads, const auto& merge) {
    const Base share(team, kWarps ? Divisor(kWarp * Width) : shape.step, kWarps ? Slots : shape.slots, row,
                     first + offset, count - offset, leads);
    // A bias takes so many registers that too few warps are left to keep memory busy, so each team asks the
    // L2 cache for its part of a later row.
    const int line = team.rank() * (kLineBytes / int(sizeof(T)));
    if (Op::kInRegisters && shape.rows_ahead > 0 && row + shape.rows_ahead < Index(op.problem.rows) &&
        line < count)
      prefetch(row_start<const T>(op.problem, core::kInput, row + shape.rows_ahead) + (first + line));
    transform_share(op, DirectShare<Op, Base>(share, op, shape.scattered), merge);
  };
  if constexpr (Long) {
    const PartPlace<Op> place(op.problem, shape.parts, pieces, team);
    transform(place.row, place.first, place.count, place.leads(), place);
  } else {
    const int shift = log2_of(team.size);
    const Index row = Index(blockIdx.x) * int(blockDim.x >> shift) + int(threadIdx.x >> shift);
    const bool present = row < Index(op.problem.rows);
    transform(present ? row : 0, 0, present ? shape.parts.length : 0, present, NoMerge{});
  }
}

template <class Op>
void launch(const Op& op, const RegisterRows& shape, const Launch& call) {
  using T = typename Op::Element;
  constexpr int kWidth = kPack<T>;
  if constexpr (Op::kReader == Reader::plain) {
    with_powers_of_two<1, tuning::longest_short_row(sizeof(T)) / kWidth>([&](auto capacity) {
      constexpr tuning::LaneLayout kLayout = tuning::register_layout(decltype(capacity)::value, sizeof(T));
      if (shape.parts.lanes == kLayout.lanes && shape.slots <= kLayout.slots &&
          2 * shape.slots > kLayout.slots)
        enqueue(plain_register_rows<Op, kLayout.lanes, kLayout.slots>, grid_of(call), call, op);
    });
  } else {
    constexpr int kMost = kMostSlots<T>;
    const auto run = [&](auto kernel) { enqueue(kernel, grid_of(call), call, op, shape, call.pieces); };
    if constexpr (Op::kReader == Reader::usual) {
      if (shape.parts.count == 1 && !shape.spans) {
        return with_slots<Op, (kWidth == 2 ? 4 : 8)>(
            shape.slots, [&](auto slots) { run(register_rows<Op, kWidth, decltype(slots)::value, false>); });
      }
      if constexpr (Op::kInRegisters) {
        if (shape.width == 1) return run(register_rows<Op, 1, kMost, true, false>);
        run(shape.spans ? register_rows<Op, kWidth, kMost, true, true>
                        : register_rows<Op, kWidth, kMost, true, false>);
      }
    } else {
      run(shape.width == 1 ? register_rows<Op, 1, kMost, Op::kInRegisters>
                           : register_rows<Op, kWidth, kMost, Op::kInRegisters>);
    }
  }
}

}  // namespace softly::cuda
