// The kernel for a strided axis whose adjacent rows come in whole packs. Those rows lie side by side like the
// columns of a table. A block stages a tile of it, with threads going across the tile and down it, and the
// blocks of a cluster cover the whole axis.
#pragma once

#include "cuda/rows/column_packs.cuh"
#include "cuda/rows/pieces.cuh"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

/// Starts to copy this thread's packs; await_copies() ends it.
template <class Op>
SOFTLY_DEVICE void stage_tile(const ColumnPacks<Op>& own) {
  using T = typename Op::Element;
  const StagedColumns& shape = own.shape;
  unrolled<Op::kStreams>([&](int s) {
    const auto stream = own.template of<T>(input(s));
    if (!stream.is_aligned()) {
      own.template each_turn<1>([&](int turn) { store_shared(own.at(turn, s), stream.read(turn)); });
    } else if (shape.copy == Copy::plain) {
      stream.template each<4>(
          [&](int turn, T* from) { store_shared(own.at(turn, s), load<kPack<T>>(from)); });
    } else {
      stream.template each<2>([&](int turn, T* from) { start_copy(own.at(turn, s), from); });
    }
  });
  // One thread for each cache line of a later tile prefetches it.
  ColumnPacks<Op> later = own;
  later.row += int64_t(shape.prefetch) * shape.across * kPack<T>;
  if (shape.prefetch > 0 && later.row < own.op.problem.rows && later.row * sizeof(T) % kLineBytes == 0) {
    unrolled<Op::kStreams>([&](int s) {
      later.template of<T>(input(s)).template each<1>([](int /*turn*/, T* line) { prefetch(line); });
    });
  }
}

/// The columns of a block's tile, whose states and endings meet in shared memory. A team takes each column.
template <class Op>
class TileColumns {
  using State = typename Op::State;
  using Ending = typename Op::Ending;
  using Row = typename Op::Row;
  using Index = IndexOf<Op>;
  static constexpr int kWidth = kPack<typename Op::Element>;
  static_assert(sizeof(Ending) == sizeof(State), "an ending may take the place of its state");

 public:
  SOFTLY_DEVICE TileColumns(const Op& op, const StagedColumns& shape, const Pieces& pieces, BlockPlace block)
      : op_(op), shape_(shape), pieces_(pieces), block_(block) {}

  /// Each warp leaves a line of states.
  SOFTLY_DEVICE void leave(const Values<State, kWidth>& states) const {
    if (ThisWarp::rank() >= shape_.across) return;
    State* const line = lines() + int(threadIdx.x / kWarp) * line_length();
    unrolled<kWidth>([&](int i) { line[place_of(i, own_pack())] = states[i]; });
  }

  /// Merges the warps' states, and then the cluster's. It leaves each column's ending, or in the first launch
  /// of a split column its state in scratch memory. The second launch has nothing to merge.
  SOFTLY_DEVICE void end() const {
    __syncthreads();  // no team may read a warp's states, or its packs, before they are written
    const int warps = int(blockDim.x / kWarp);
    if (clustered()) {
      each_column([&](const Row& row, int /*column*/, int place, Index /*index*/) {
        const State total =
            row.merge(team(), warps, [&](int i) { return lines()[i * line_length() + place]; });
        __syncwarp();  // the total must not overwrite a state that another lane still reads
        if (team().rank() == 0) lines()[place] = total;
      });
      cluster::arrive();
      cluster::wait();  // no block may read another's states through DSMEM before they are written
    }
    const Index top = Index{block_.piece} * shape_.turns * shape_.down;
    const int count = int(min(Index(op_.problem.length) - top, Index{shape_.turns * shape_.down}));
    each_column([&](Row& row, int column, int place, Index index) {
      const State total = pieces_.phase == Phase::finish ? row.earlier_state(pieces_)
                          : !clustered() && warps == 1
                              ? lines()[place]
                              : row.merge(team(), clustered() ? pieces_.count : warps, [&](int i) {
                                  return clustered() ? *cluster::in_block(i, lines() + place)
                                                     : lines()[i * line_length() + place];
                                });
      __syncwarp();  // the ending must not overwrite a state that another lane still reads
      if (team().rank() != 0) return;
      const bool present = index < Index(op_.problem.rows);
      if (pieces_.phase != Phase::reduce) {
        const Ending ending = row.end_column(
            total, ColumnPlace<Op>{shape_, column, top, present ? count : 0, present && block_.piece == 0});
        if (!op_.reduces) endings()[place] = ending;
      } else if (present) {
        leave_state(pieces_, index, block_.piece, total);
      }
    });
    // No thread may read an ending before it is written, or tell the cluster that it is done while the block
    // still reads the others' states.
    __syncthreads();
    if (clustered()) cluster::arrive_done();
  }

  /// That of a column in this thread's pack.
  [[nodiscard]] SOFTLY_DEVICE Ending ending(int column) const {
    return endings()[place_of(column, own_pack())];
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE bool clustered() const {
    return pieces_.phase == Phase::whole && pieces_.count > 1;
  }
  [[nodiscard]] SOFTLY_DEVICE State* lines() const { return shared_memory<State>(shape_.states_offset); }
  [[nodiscard]] SOFTLY_DEVICE Ending* endings() const { return shared_memory<Ending>(shape_.endings_offset); }
  [[nodiscard]] SOFTLY_DEVICE int own_pack() const { return int(threadIdx.x) & (shape_.across - 1); }
  [[nodiscard]] SOFTLY_DEVICE Team team() const { return Team{shape_.team}; }

  /// A line has a place to spare after each column of all packs, so that neither adjacent packs nor adjacent
  /// columns share a bank.
  [[nodiscard]] SOFTLY_DEVICE int place_of(int column, int pack) const {
    return column * (shape_.across + 1) + pack;
  }
  [[nodiscard]] SOFTLY_DEVICE int line_length() const { return place_of(kWidth, 0); }

  /// Calls `body(row, column, place, index)`. Adjacent teams take adjacent columns, whose results are
  /// adjacent, but in a cluster adjacent places, since DSMEM is slow to gather. A column past the last has
  /// the first row's arithmetic.
  template <class Body>
  SOFTLY_DEVICE void each_column(Body body) const {
    const int shift = log2_of(shape_.team);
    const int columns = shape_.across * kWidth;
#pragma unroll 1
    for (unsigned k = threadIdx.x >> shift; k < columns; k += blockDim.x >> shift) {
      const unsigned column =
          clustered() ? (k & (shape_.across - 1)) * kWidth + (k >> log2_of(shape_.across)) : k;
      const Index index = Index{block_.group} * columns + int(column);
      Row row(op_, index < Index(op_.problem.rows) ? index : 0);
      body(row, int(column), place_of(int(column % kWidth), int(column / kWidth)), index);
    }
  }

  const Op& op_;
  const StagedColumns& shape_;
  const Pieces& pieces_;
  BlockPlace block_;
};

template <class Op>
__global__ void __launch_bounds__(tuning::kMostThreads,
                                  sizeof(typename Op::W) == 8 && Op::kReader != Reader::plain ? 2 : 3)
    staged_columns(const __grid_constant__ Op op, const __grid_constant__ StagedColumns shape,
                   const __grid_constant__ Pieces pieces) {
  using Row = typename Op::Row;
  constexpr int kWidth = kPack<typename Op::Element>;
  const BlockPlace block =
      pieces.phase == Phase::whole ? BlockPlace::pieces_first(pieces) : BlockPlace::groups_first(pieces);
  const int64_t first_row =
      (int64_t{block.group} * shape.across + (threadIdx.x & (shape.across - 1))) * kWidth;
  const bool present = first_row < op.problem.rows;  // threads past the last column stay for the barriers
  ColumnPacks<Op> own{op,
                      shape,
                      present ? first_row : 0,
                      int64_t{block.piece} * shape.turns * shape.down,
                      int(threadIdx.x) >> log2_of(shape.across),
                      0};
  const int64_t turns_left = (op.problem.length - own.position(0) + shape.down - 1) >> log2_of(shape.down);
  if (present && op.reads_input()) own.turns = int(min(turns_left, int64_t{shape.turns}));

  // Read once from memory.
  stage_tile(own);
  const Row row(op, own.row);
  const auto columns = row.take_columns(own);
  await_copies();

  // Reduce, and end each column. Columns that one warp has whole need no barrier, if their ending is cheap.
  const TileColumns<Op> tile(op, shape, pieces, block);
  const bool in_warp =
      Op::kEndsCheaply && blockDim.x == kWarp && pieces.phase == Phase::whole && pieces.count == 1;
  Values<typename Op::Ending, kWidth> endings;
  if (pieces.phase != Phase::finish) {
    const auto states = row.reduce(columns, ColumnLanes<kWidth>{shape.across});
    if (!in_warp) {
      tile.leave(states);
    } else if constexpr (Op::kEndsCheaply) {
      op.with_form([&](auto form) {
        endings = generate<kWidth>(
            [&](int i) { return Row(op, own.row + i).finish(states[i], form, present && own.down == 0); });
      });
    }
  }
  if (!in_warp) tile.end();

  // Write once.
  if (!op.reduces && pieces.phase != Phase::reduce) {
    if (Op::kEndsCheaply && !in_warp) endings = generate<kWidth>([&](int i) { return tile.ending(i); });
    row.write_columns(columns, [&](int i) { return Op::kEndsCheaply ? endings[i] : tile.ending(i); });
  }
  // No block may leave while another still reads its states.
  if (pieces.phase == Phase::whole && pieces.count > 1) cluster::wait();
}

template <class Op>
void launch(const Op& op, const StagedColumns& shape, const Launch& call) {
  enqueue(staged_columns<Op>, grid_of(call), call, op, shape, call.pieces);
}

}  // namespace softly::cuda
