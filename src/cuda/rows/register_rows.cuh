// The kernel for rows that go straight into registers. A team loads a short row, or a part of a long one,
// transforms it there, and stores it.
#pragma once

#include "cuda/rows/direct_share.cuh"
#include "cuda/rows/dispatch.cuh"
#include "cuda/rows/part_place.cuh"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

template <class Op>
constexpr bool kHasBias = Op::kInRegisters && Op::kStreams == 1;

/// A bias takes so many registers that too few warps are left to keep memory busy. So each team asks the L2
/// cache for the same `count` elements of a later row.
template <class Op>
SOFTLY_DEVICE void prefetch_later_row(const Op& op, const RegisterRows& shape, Team team, IndexOf<Op> row,
                                      IndexOf<Op> first, int count) {
  using T = typename Op::Element;
  const int line = team.rank() * (kLineBytes / int(sizeof(T)));
  if (shape.rows_ahead == 0 || row + shape.rows_ahead >= IndexOf<Op>(op.problem.rows) || line >= count)
    return;
  prefetch(row_start<const T>(op.problem, core::kInput, row + shape.rows_ahead) + (first + line));
}

/// Short rows in packs have a kernel for each layout, of which a row fills more than half.
template <class Op, int Width, int Lanes, int Slots>
SOFTLY_DEVICE void transform_short_row(const Op& op, const RegisterRows* shape) {
  using Index = IndexOf<Op>;
  using Base = Share<Op, Width, Slots, Width, Slots / 2 + 1>;
  const Team team{Lanes};
  const int length = int(op.problem.length);
  const int first = team.rank() * Width;
  Index row = Index(blockIdx.x) * (blockDim.x / Lanes) + threadIdx.x / Lanes;
  // Lanes past the last row stay for the shuffles, with an empty row.
  const bool present = row < Index(op.problem.rows);
  if (Op::kReader != Reader::plain && !present) row = 0;
  if constexpr (kHasBias<Op>) prefetch_later_row(op, *shape, team, row, 0, length);
  const Base share(team, Divisor(Lanes * Width), core::ceil_div<unsigned>(length, Lanes), row, first,
                   present ? length - first : 0, present);
  transform_share(op, DirectShare < Op, Base, kHasBias<Op> && Lanes * 16 >= kLineBytes > (share, op, false),
                  NoMerge{});
}

template <class Op, int Width, int Lanes, int Slots>
__global__ void plain_register_rows(const __grid_constant__ Op op) {
  transform_short_row<Op, Width, Lanes, Slots>(op, nullptr);
}

template <class Op, int Width, int Lanes, int Slots>
__global__ void __launch_bounds__(Bounds<Op, Width, Slots>::kThreads, Bounds<Op, Width, Slots>::kBlocks)
    usual_register_rows(const __grid_constant__ Op op, const __grid_constant__ RegisterRows shape) {
  transform_short_row<Op, Width, Lanes, Slots>(op, &shape);
}

/// The other kernels take their layout from the shape. With `Long` a row may have several parts. The usual
/// reader's teams are then whole warps, and only with `Spans` do they skip slots.
template <class Op, int Width, bool Long, bool Spans = Long, int Slots = kMostSlots<typename Op::Element>>
__global__ void __launch_bounds__(Bounds<Op, Width, Slots>::kThreads, Bounds<Op, Width, Slots>::kBlocks)
    register_rows(const __grid_constant__ Op op, const __grid_constant__ RegisterRows shape,
                  const __grid_constant__ Pieces pieces) {
  using Index = IndexOf<Op>;
  constexpr bool kWarps = Long && Op::kReader == Reader::usual;
  using Base = Share<Op, Width, Slots, (Width > 1 ? Width : 4), (kWarps && !Spans ? Slots : 1)>;
  const Team team{kWarps ? kWarp : shape.parts.lanes};
  const int offset = team.rank() * Width;
  const auto transform = [&](Index row, Index first, int count, bool leads, const auto& merge) {
    const Base share(team, kWarps ? Divisor(kWarp * Width) : shape.step, kWarps ? Slots : shape.slots, row,
                     first + offset, count - offset, leads);
    if constexpr (kHasBias<Op>) prefetch_later_row(op, shape, team, row, first, count);
    transform_share(op, DirectShare < Op, Base,
                    kHasBias<Op> && (kWarps && Width > 1) > (share, op, shape.scattered), merge);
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

/// Launches the kernel for the layout of short rows in packs of `Width`.
template <int Width, class Op>
void launch_short_rows(const Op& op, const RegisterRows& shape, const Launch& call) {
  constexpr int kSize = 16 / Width;
  const auto run = [&](auto packs) {
    constexpr tuning::LaneLayout kLayout =
        tuning::register_layout(decltype(packs)::value, kSize, Op::kReader);
    if constexpr (Op::kReader == Reader::plain) {
      enqueue(plain_register_rows<Op, Width, kLayout.lanes, kLayout.slots>, grid_of(call), call, op);
    } else {
      enqueue(usual_register_rows<Op, Width, kLayout.lanes, kLayout.slots>, grid_of(call), call, op, shape);
    }
  };
  const int packs = shape.parts.length / Width;
  if (packs == 3) return run(Int<3>{});
  with_powers_of_two<1, tuning::longest_short_row(kSize) / Width>([&](auto capacity) {
    if (packs <= capacity && 2 * packs > capacity) run(capacity);
  });
}

template <class Op>
void launch(const Op& op, const RegisterRows& shape, const Launch& call) {
  using T = typename Op::Element;
  constexpr int kWidth = kPack<T>;
  const auto run = [&](auto kernel) { enqueue(kernel, grid_of(call), call, op, shape, call.pieces); };
  if constexpr (Op::kReader == Reader::plain) {
    if constexpr (sizeof(T) == 2) {
      if (shape.width < kWidth) return launch_short_rows<kWidth / 2>(op, shape, call);
    }
    launch_short_rows<kWidth>(op, shape, call);
  } else if constexpr (Op::kReader == Reader::general) {
    run(shape.width == 1 ? register_rows<Op, 1, Op::kInRegisters>
                         : register_rows<Op, kWidth, Op::kInRegisters>);
  } else if (shape.parts.count > 1 || shape.spans) {
    if constexpr (Op::kInRegisters) {
      run(shape.width == 1 ? register_rows<Op, 1, true, false>
          : shape.spans    ? register_rows<Op, kWidth, true, true>
                           : register_rows<Op, kWidth, true, false>);
    }
  } else {
    launch_short_rows<kWidth>(op, shape, call);
  }
}

}  // namespace softly::cuda
