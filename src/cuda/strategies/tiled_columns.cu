// A strided axis of any shape and alignment, with nothing transposed. Adjacent rows lie side by side like the
// columns of a table. A block copies a tile of that table to shared memory, teams of lanes take its columns
// into registers one by one, and the results go back the same way. The order of additions follows from the
// pieces' length alone, so the tile's other dimensions are free to follow the strides.
#include "cuda/device/run.cuh"
#include "cuda/strategies/dispatch.cuh"
#include "cuda/strategies/held.cuh"
#include "cuda/tuning.hpp"

namespace softly::cuda {
namespace {

/// What a block has: `positions` along the axis, from `first`, of `columns` adjacent rows. Those are a strip
/// of one table, or all the columns of several.
struct Patch {
  int64_t table;
  int64_t column;
  int64_t first_row;
  int64_t first;
  int positions;
  int columns;
  int piece;

  SOFTLY_DEVICE Patch(const Problem& problem, const TiledColumns& shape, const Pieces& pieces) {
    const BlockPlace block = BlockPlace::groups_first(pieces);
    const int64_t table_width = problem.dims[problem.axis_rank].extent;
    const int set = shape.strips == 1 ? block.group : int(unsigned(block.group) / shape.strips);
    table = int64_t(set) * shape.tables;
    column = int64_t(block.group - set * shape.strips) * shape.width;
    first_row = table * table_width + column;
    columns = int(min(int64_t(shape.tables) * shape.width,
                      shape.tables > 1 ? problem.rows - first_row : table_width - column));
    piece = block.piece;
    first = int64_t(piece) * shape.piece_length;
    positions = int(min(int64_t(shape.piece_length), problem.length - first));
  }
};

/// A block's patch in one operand, and its tile in shared memory.
template <class T>
class ColumnTile {
 public:
  SOFTLY_DEVICE ColumnTile(const Problem& problem, Operand operand, const Tile& tile, const Patch& patch)
      : problem_(problem),
        operand_(operand),
        tile_(tile),
        patch_(patch),
        top_(static_cast<T*>(problem.array[operand].data) + problem.table_offset(operand, patch.table) +
             patch.column * step()) {}

  /// The byte in shared memory of the first element. The positions of a tile's tables follow each other.
  [[nodiscard]] SOFTLY_DEVICE int start() const { return tile_.offset + run(0).lead() * int(sizeof(T)); }

  /// Calls `body(run, place, team)` for each run that this thread helps to move.
  template <class Body>
  SOFTLY_DEVICE void each_run(Body body) const {
    const int first = start();
    cuda::each_run<BlockCrew>(tile_.flat ? 1 : patch_.positions, tile_.movers, [&](int index, Team team) {
      body(run(index), shared_memory<std::remove_const_t<T>>(first + index * tile_.pitch), team);
    });
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE int64_t step() const {
    return problem_.dims[problem_.axis_rank].stride[operand_];
  }

  [[nodiscard]] SOFTLY_DEVICE auto run(int position) const {
    T* const begin = top_ + problem_.element_offset(operand_, patch_.first + position);
    const auto scattered = [begin, step = step()](int j) { return begin + j * step; };
    return Run<T, decltype(scattered)>{begin, patch_.columns * (tile_.flat ? patch_.positions : 1),
                                       tile_.contiguous, scattered};
  }

  const Problem& problem_;
  Operand operand_;
  const Tile& tile_;
  const Patch& patch_;
  T* top_;
};

/// Makes a row's last piece as long as the others.
template <class Op>
SOFTLY_DEVICE void pad_tile(const TiledColumns& shape, const Patch& patch,
                            const Values<int, Op::kStreams>& starts) {
  using T = typename Op::Element;
#pragma unroll 1
  for (int k = int(threadIdx.x); k < (shape.piece_length - patch.positions) * patch.columns;
       k += int(blockDim.x)) {
    unrolled<Op::kStreams>([&](int s) {
      shared_memory<T>(starts[s] + (patch.positions + k / patch.columns) *
                                       shape.inputs[s].pitch)[k % patch.columns] = T(Op::padding());
    });
  }
  __syncthreads();  // other threads read the padding
}

template <int Slots, class Op, class Form>
SOFTLY_DEVICE void transform_tile(const Op& op, const TiledColumns& shape, const Pieces& pieces,
                                  const Patch& patch, const Values<int, Op::kStreams>& input_starts,
                                  int output_start, Form form) {
  using T = typename Op::Element;
  using State = typename Op::State;
  // The plain kernels come in every size. A general one serves them all, and skips what a column does not
  // use.
  constexpr int kChunk = Op::kGeneral ? tuning::kColumnSlotStep : Slots;
  constexpr int kFilled = kChunk - tuning::kColumnSlotStep;
  const Team team{shape.lanes};
  const int shift = __ffs(team.size) - 1;
  const int count = (shape.piece_length - team.rank() + team.size - 1) >> shift;
  const auto mine = [&](int i) { return i < kFilled || i < count; };
  const int place_in_warp = WarpCrew::rank() >> shift;

#pragma unroll 1
  for (int index = int(threadIdx.x) >> shift; index - place_in_warp < patch.columns;
       index += blockDim.x >> shift) {
    // Teams past the last column stay for the shuffles: they repeat it, and write nothing.
    const bool present = index < patch.columns;
    const int own = min(index, patch.columns - 1);
    const int table = int(__umulhi(own, shape.table_reciprocal));
    const auto top = [&](auto type, int start, const Tile& tile) {
      return start + (table * shape.piece_length + team.rank()) * tile.pitch +
             (own - table * shape.width) * int(sizeof(type));
    };
    const typename Op::Row row(op, patch.first_row + own);
    const bool owner = present && team.rank() == 0;

    typename Op::Ending ending{};
    if (pieces.phase == Phase::finish) ending = fetch_ending<Op>(pieces, patch.first_row + own);

    HeldColumn<Op, TeamLanes, Slots, kChunk> held({team}, shape.slots);
    unrolled<Op::kStreams>([&](int s) {
      const int from = top(T{}, input_starts[s], shape.inputs[s]);
      held.each([&](int i) {
        held.values[s][i] = Op::padding();
        if (mine(i))
          held.values[s][i] = widen(*shared_memory<T>(from + i * (shape.inputs[s].pitch * team.size)));
      });
    });
    if constexpr (Op::kGeneral) held.each([&](int i) { held.values[0][i] = row.form(held.values[0][i]); });

    if (pieces.phase == Phase::finish) {
      held.each([&](int i) { held.values[0][i] = row.result(held.slot(i), form, ending); });
    } else {
      const State state = row.reduce_held(held, form);
      if (pieces.phase == Phase::reduce) {
        if (owner) leave_state(pieces, patch.first_row + own, patch.piece, state);
        continue;
      }
      held.complete(row, form, row.finish(state, form, owner));
    }

    __syncwarp();  // the results overwrite elements that absent teams read
    if (!present || (form && op.problem.reduces())) continue;
    op.with_output_type([&](auto type) {
      using Out = decltype(type);
      const int to = top(type, output_start, shape.output);
      held.each([&](int i) {
        if (mine(i)) *shared_memory<Out>(to + i * (shape.output.pitch * team.size)) = Out(held.values[0][i]);
      });
    });
  }
}

/// Caps the registers just above what the values need: 64, 80 or 128.
template <class Op>
constexpr int resident_blocks(int slots) {
  const int registers = slots * Op::kStreams * int(sizeof(typename Op::W)) / 4;
  return registers <= 20 && sizeof(typename Op::W) == 4 ? 4 : registers <= 32 ? 3 : 2;
}

template <class Op, int Slots>
__global__ void __launch_bounds__(tuning::kMostThreads, resident_blocks<Op>(Slots))
    tiled_columns(const __grid_constant__ Op op, const __grid_constant__ TiledColumns shape,
                  const Pieces pieces) {
  const Problem& problem = op.problem;
  const Patch patch(problem, shape, pieces);
  const bool writes = !problem.reduces() && pieces.phase != Phase::reduce;
  const auto output = [&](auto type) {
    return ColumnTile<decltype(type)>(problem, core::kOutput, shape.output, patch);
  };

  const Loader<BlockCrew> loader(shape.copy, {shared_memory<uint64_t>(shape.barrier_offset)});
  const auto input_starts = generate<Op::kStreams>([&](int s) {
    const ColumnTile<const typename Op::Element> input(problem, Op::input(s), shape.inputs[s], patch);
    input.each_run(
        [&](const auto& run, auto* place, Team team) { loader.add(run, place, team, op.readable[s]); });
    return input.start();
  });
  int output_start = 0;
  if (writes) op.with_output_type([&](auto type) { output_start = output(type).start(); });
  loader.finish();
  if (patch.positions < shape.piece_length) pad_tile<Op>(shape, patch, input_starts);

  op.with_form(
      [&](auto form) { transform_tile<Slots>(op, shape, pieces, patch, input_starts, output_start, form); });
  if (!writes) return;

  const Storer<BlockCrew> storer(shape.copy);
  op.with_output_type([&](auto type) {
    output(type).each_run(
        [&](const auto& run, const auto* place, Team team) { storer.add(run, place, team); });
  });
  storer.finish();
}

}  // namespace

void launch(const TiledColumns& shape, const Launch& call) {
  const auto launch_with = [&](const auto& op, auto slots) {
    enqueue(tiled_columns<std::decay_t<decltype(op)>, decltype(slots)::value>, grid_of(call), call, op, shape,
            call.pieces);
  };
  if (call.plan.general) {
    return with_operation<true>(call.problem,
                                [&](const auto& op) { launch_with(op, Int<tuning::kColumnSlots>{}); });
  }
  with_operation<false>(call.problem, [&](const auto& op) {
    with_multiples<tuning::kColumnSlotStep, tuning::kColumnSlots>([&](auto slots) {
      if (shape.slots == slots) launch_with(op, slots);
    });
  });
}

}  // namespace softly::cuda
