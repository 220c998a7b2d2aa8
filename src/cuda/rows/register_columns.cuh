// The kernel for a strided axis of any shape and alignment. Adjacent rows lie side by side like the columns
// of a table. Threads go across it, so their loads are adjacent, and each takes some of one column straight
// into its registers. The threads down a block, and the blocks of a cluster, cover the whole axis.
#pragma once

#include "cuda/rows/direct_share.cuh"
#include "cuda/rows/dispatch.cuh"
#include "cuda/rows/part_place.cuh"

namespace softly::cuda {

/// Merges the states of each column's threads, first in the block and then across the cluster. It is used
/// like a PartPlace.
template <class Op>
struct ColumnMerge {
  using State = typename Op::State;

  const Op& op;
  const RegisterColumns& shape;
  const Pieces& pieces;
  BlockPlace block;
  int column;
  int down;
  Cluster cluster;

  [[nodiscard]] SOFTLY_DEVICE bool needed() const { return shape.down.value > 1; }

  [[nodiscard]] SOFTLY_DEVICE bool operator()(const typename Op::Row& row, State& state) const {
    if (pieces.phase == Phase::finish) {
      state = row.earlier_state(pieces);
      return true;
    }
    // Shared memory has a line of states for each thread down, and then one for each block.
    const int across = shape.across.value;
    State* lines = shared_memory<State>(16) + column;
    int count = shape.down.value;
    if (down < count) lines[down * across] = state;
    __syncthreads();  // no state may be read before it is written
#pragma unroll 1
    for (bool last = cluster.blocks == 1;; last = true) {
      state = merge_lines(row, lines, count);
      if (last) break;
      lines += count * across;
      cluster::wait();  // no state may be sent to a block that has not set up its mbarrier
#pragma unroll 1
      for (int to = down; to < cluster.blocks && down < count; to += count)
        cluster::send(to, lines + block.piece * across, state, Cluster::arrived());
      Cluster::arrived().await();  // no block's state may be read before it has arrived
      count = cluster.blocks;
    }
    const int64_t index = int64_t(block.group) * across + column;
    if (pieces.phase == Phase::reduce && down == 0 && index < op.problem.rows)
      leave_state(pieces, index, block.piece, state);
    return pieces.phase == Phase::whole;
  }

 private:
  /// A tree, in each round of which some threads merge a few states into the place of the first.
  SOFTLY_DEVICE State merge_lines(const typename Op::Row& row, State* lines, int count) const {
    constexpr int kFanIn = 4;
    const int across = shape.across.value;
#pragma unroll 1
    for (int step = 1; step < count; step *= kFanIn) {
#pragma unroll 1
      for (int first = down * step * kFanIn; first < count && down < shape.down.value;
           first += shape.down.value * step * kFanIn) {
        const auto states = generate<kFanIn>([&](int i) {
          return first + i * step < count ? lines[(first + i * step) * across] : Op::no_state();
        });
        lines[first * across] = row.merge(Team{1}, Int<kFanIn>{}, [&](int i) { return states[i]; });
      }
      __syncthreads();  // no merged state may be read before it is written
    }
    return lines[0];
  }
};

/// With `Tall`, several threads may share a column.
template <class Op, int Slots, bool Tall>
__global__ void __launch_bounds__(Bounds<Op, 1, Slots>::kThreads, Bounds<Op, 1, Slots>::kBlocks)
    register_columns(const __grid_constant__ Op op, const __grid_constant__ RegisterColumns shape,
                     const __grid_constant__ Pieces pieces) {
  using Base = ElementShare<Op, Slots>;
  using Index = IndexOf<Op>;
  const auto rows = Index(op.problem.rows);
  const auto length = Index(op.problem.length);
  const auto transform = [&](const Base& share, const auto& merge) {
    transform_share(op, DirectShare<Op, Base>(share, op, shape.scattered), merge);
  };
  if constexpr (Tall) {
    const BlockPlace block =
        pieces.phase == Phase::whole ? BlockPlace::pieces_first(pieces) : BlockPlace::groups_first(pieces);
    const int down = shape.across.divide(int(threadIdx.x));
    const int column = int(threadIdx.x) - down * shape.across.value;
    const Index row = Index{block.group} * shape.across.value + column;
    const bool present = row < rows && down < shape.down.value;  // the others stay for the barriers
    const Index top = Index{block.piece} * shape.piece_length;
    const int left = present ? int(min(length - top, Index{shape.piece_length})) - down : 0;
    transform(Base(Team{1}, shape.down, shape.slots, min(row, rows - 1), top + down, left,
                   present && top + down == 0),
              ColumnMerge<Op>{op, shape, pieces, block, column, down,
                              Cluster(pieces, shape.across.value * sizeof(typename Op::State))});
  } else {
    const Index row = Index(blockIdx.x) * int(blockDim.x) + int(threadIdx.x);
    if (row < rows) transform(Base(Team{1}, Divisor(1), shape.slots, row, 0, int(length), true), NoMerge{});
  }
}

template <class Op>
void launch(const Op& op, const RegisterColumns& shape, const Launch& call) {
  const auto run = [&](auto kernel) { enqueue(kernel, grid_of(call), call, op, shape, call.pieces); };
  if constexpr (Op::kReader != Reader::general) {
    if (shape.down.value == 1)
      return with_slots<Op, (Op::kReader == Reader::plain ? 8 : 2)>(
          shape.slots, [&](auto slots) { run(register_columns<Op, decltype(slots)::value, false>); });
  }
  run(register_columns<Op, kMostSlots<typename Op::Element>, true>);
}

}  // namespace softly::cuda
