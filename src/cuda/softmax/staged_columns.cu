// The kernel for a strided axis whose adjacent rows come in whole packs. Those rows lie side by side like the
// columns of a table. A block stages a tile of it, with threads going across the tile and down it, and the
// blocks of a cluster cover the whole axis.
#include "cuda/rows/pieces.cuh"
#include "cuda/rows/range.cuh"
#include "cuda/rows/tuning.hpp"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

/// A thread's share of the tile: one pack of columns at each of its positions, for each stream. A thread
/// reads only its own places in shared memory, so nothing here needs a barrier.
template <class T, int Streams>
struct ThreadPacks {
  using Element = T;
  static constexpr int kWidth = kPack<T>;

  int64_t row;    // of the first column
  int64_t first;  // the position of turn 0
  int step;       // from one turn's position to the next
  int turns;

  [[nodiscard]] SOFTLY_DEVICE T* at(int turn, int stream) const {
    return shared_memory<T>(int((turn * Streams + stream) * blockDim.x + threadIdx.x) * 16);
  }

  [[nodiscard]] SOFTLY_DEVICE Values<Pack<T, kWidth>, Streams> packs(int turn) const {
    return generate<Streams>([&](int s) { return load<kWidth>(at(turn, s)); });
  }

  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
#pragma unroll 4
    for (int turn = 0; turn < turns; ++turn) body(packs(turn));
  }

  /// Calls `body(turn, address)` with each pack of an operand in which they are adjacent and aligned.
  template <class E, int Unroll, class RowProblem, class Body>
  SOFTLY_DEVICE void each_pack(const RowProblem& problem, Operand operand, Body body) const {
    const int64_t stride = problem.dims[0].stride[operand];
    E* address = row_start<E>(problem, operand, row) + first * stride;
#pragma unroll(Unroll)
    for (int turn = 0; turn < turns; ++turn, address += step * stride) body(turn, address);
  }

  /// Calls `body(turn, address)` with each element of column `column` in any operand.
  template <class E, class RowProblem, class Body>
  SOFTLY_DEVICE void each_element(const RowProblem& problem, Operand operand, int column, Body body) const {
    E* const top = row_start<E>(problem, operand, row + column);
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn)
      body(turn, top + problem.element_offset(operand, first + int64_t(turn) * step));
  }
};

/// Starts to copy this thread's packs; await_copies() ends it.
template <class Op, class Packs>
SOFTLY_DEVICE void stage_tile(const Op& op, const StagedColumns& shape, const Packs& own) {
  using T = typename Op::Element;
  unrolled<Op::kStreams>([&](int s) {
    if (!shape.aligned_input) {
#pragma unroll 1
      for (int i = 0; i < Packs::kWidth; ++i) {
        own.template each_element<const T>(op.problem, input(s), i,
                                           [&](int turn, const T* from) { own.at(turn, s)[i] = *from; });
      }
    } else if (shape.copy == Copy::plain) {
      own.template each_pack<const T, 4>(op.problem, input(s), [&](int turn, const T* from) {
        store_shared(own.at(turn, s), load<Packs::kWidth>(from));
      });
    } else {
      own.template each_pack<const T, 4>(op.problem, input(s),
                                         [&](int turn, const T* from) { start_copy(own.at(turn, s), from); });
    }
  });
  // One thread for each cache line of a later tile prefetches it.
  Packs later = own;
  later.row += int64_t(shape.prefetch) * shape.across * Packs::kWidth;
  if (shape.prefetch > 0 && later.row < op.problem.rows && later.row * sizeof(T) % 128 == 0) {
    unrolled<Op::kStreams>([&](int s) {
      later.template each_pack<const T, 1>(op.problem, input(s), [](int, const T* line) { prefetch(line); });
    });
  }
}

template <class Op, class Packs, class Form>
SOFTLY_DEVICE void write_tile(const Op& op, const StagedColumns& shape, const Packs& own, Form form,
                              const Values<typename Op::Ending, Packs::kWidth>& endings) {
  const typename Op::Row row(op, own.row);
  op.with_output_type([&](auto type) {
    using Out = decltype(type);
    if (shape.aligned_output) {
      own.template each_pack<Out, 4>(op.problem, core::kOutput, [&](int turn, Out* to) {
        const auto inputs = generate<Op::kStreams>([&](int s) { return widen(own.packs(turn)[s]); });
        store(to, narrow<Out>(generate<Packs::kWidth>([&](int i) {
                return row.result(generate<Op::kStreams>([&](int s) { return inputs[s][i]; }), form,
                                  endings[i]);
              })));
      });
      return;
    }
#pragma unroll 1
    for (int column = 0; column < Packs::kWidth; ++column) {
      auto ending = endings[0];
      unrolled<Packs::kWidth>([&](int i) { ending = i == column ? endings[i] : ending; });
      own.template each_element<Out>(op.problem, core::kOutput, column, [&](int turn, Out* to) {
        *to = Out(row.result(generate<Op::kStreams>([&](int s) { return widen(own.at(turn, s)[column]); }),
                             form, ending));
      });
    }
  });
}

/// Merges each column's states across the block's warps, then across the cluster, and leaves its ending in
/// shared memory, or a split column's state in scratch. Column i of thread x is number i * across + x.
template <class Op>
SOFTLY_DEVICE void merge_columns(const Op& op, const StagedColumns& shape, const Pieces& pieces,
                                 const BlockPlace& block) {
  using State = typename Op::State;
  using Row = typename Op::Row;
  constexpr int kWidth = kPack<typename Op::Element>;
  const int columns = shape.across * kWidth;
  const int log_across = log2_of(shape.across);
  const int log_team = max(0, min(5, __ffs(int(blockDim.x)) - __ffs(columns)));
  const Team team{1 << log_team};
  State* const states = shared_memory<State>(shape.states_offset);
  const bool clustered = pieces.phase == Phase::whole && pieces.count > 1;

  // `merge(row, column)` gives a column's state so far.
  const auto merge_each = [&](bool last, auto merge) {
#pragma unroll 1
    for (int column = int(threadIdx.x) >> log_team; column < columns; column += blockDim.x >> log_team) {
      const int64_t index =
          int64_t(block.group) * columns + (column & (shape.across - 1)) * kWidth + (column >> log_across);
      const bool present = index < op.problem.rows;
      const Row row(op, present ? index : 0);
      const State total = merge(row, column);
      __syncwarp();  // the total must not overwrite a state that another lane still reads
      if (team.rank() != 0) continue;
      if (!last) {
        states[column] = total;
      } else if (pieces.phase != Phase::reduce) {
        op.with_form([&](auto form) {
          shared_memory<typename Op::Ending>(shape.endings_offset)[column] =
              row.finish(total, form, present && block.piece == 0);
        });
      } else if (present) {
        leave_state(pieces, index, block.piece, total);
      }
    }
  };

  __syncthreads();  // no team may read a warp's states before they are written
  merge_each(!clustered, [&](const Row& row, int column) {
    return row.merge(team, blockDim.x >> max(5, log_across),
                     [&](int i) { return states[i * columns + column]; });
  });
  if (!clustered) return;
  cluster::arrive();
  cluster::wait();  // no block may read another's states through DSMEM before they are written
  merge_each(true, [&](const Row& row, int column) {
    return row.merge(team, pieces.count, [&](int i) { return *cluster::in_block(i, states + column); });
  });
}

template <class Op>
__global__ void __launch_bounds__(tuning::kMostThreads, 3)
    staged_columns(const __grid_constant__ Op op, const StagedColumns shape, const Pieces pieces) {
  using Packs = ThreadPacks<typename Op::Element, Op::kStreams>;
  using Ending = typename Op::Ending;
  constexpr int kWidth = Packs::kWidth;
  const auto& problem = op.problem;
  const BlockPlace block =
      pieces.phase == Phase::whole ? BlockPlace::pieces_first(pieces) : BlockPlace::groups_first(pieces);
  const int log_across = log2_of(shape.across);
  const int x = int(threadIdx.x) & (shape.across - 1);

  Packs own;
  own.row = (int64_t(block.group) * shape.across + x) * kWidth;
  own.step = int(blockDim.x) >> log_across;
  own.first = int64_t(block.piece) * shape.turns * own.step + (threadIdx.x >> log_across);
  const bool present = own.row < problem.rows;  // threads past the last column stay for the barriers
  const int64_t turns_left = (problem.length - own.first + own.step - 1) >> log2_of(own.step);
  own.turns = present ? int(min(turns_left, int64_t(shape.turns))) : 0;
  stage_tile(op, shape, own);

  const bool one_warp_down = own.step == 1 || blockDim.x == kWarp;
  const bool first_in_warp = ThisWarp::rank() < shape.across;
  Values<Ending, kWidth> endings;
  if (pieces.phase == Phase::finish) {
    op.with_form([&](auto form) {
      endings = generate<kWidth>([&](int i) {
        const typename Op::Row row(op, present ? own.row + i : 0);
        return row.finish(row.earlier_state(pieces), form, present && own.first == 0);
      });
    });
    await_copies();
  } else {
    await_copies();
    const auto states = typename Op::Row(op, own.row).reduce(own, ColumnLanes<kWidth>{shape.across});
    if (one_warp_down && pieces.phase == Phase::whole && pieces.count == 1) {
      op.with_form([&](auto form) {
        endings = generate<kWidth>([&](int i) {
          return typename Op::Row(op, own.row + i).finish(states[i], form, present && first_in_warp);
        });
      });
    } else {
      auto* const shared = shared_memory<typename Op::State>(shape.states_offset);
      const int part = int(threadIdx.x) >> max(5, log_across);
      if (first_in_warp)
        unrolled<kWidth>([&](int i) { shared[(part * kWidth + i) * shape.across + x] = states[i]; });
      merge_columns(op, shape, pieces, block);
      if (pieces.phase == Phase::reduce) return;
      // No thread may read an ending before it is written, or tell the cluster that it is done while the
      // block still reads the others' states.
      __syncthreads();
      if (pieces.count > 1) cluster::arrive_done();
      endings = generate<kWidth>(
          [&](int i) { return shared_memory<Ending>(shape.endings_offset)[i * shape.across + x]; });
    }
  }

  if (!op.reduces) op.with_form([&](auto form) { write_tile(op, shape, own, form, endings); });
  // No block may leave while another still reads its states.
  if (pieces.phase == Phase::whole && pieces.count > 1) cluster::wait();
}

}  // namespace

void launch(const StagedColumns& shape, const SoftmaxLaunch& call) {
  with_operation<Reader::plain>(call.problem, [&](const auto& op) {
    enqueue(staged_columns<std::decay_t<decltype(op)>>, grid_of(call), call, op, shape, call.pieces);
  });
}

}  // namespace softly::cuda
