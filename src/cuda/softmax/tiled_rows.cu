// The kernel for short rows of any length, alignment and stride. A warp copies its rows to shared memory in
// whole packs, its lanes take them element by element, and the results go back the same way.
#include "cuda/rows/held.cuh"
#include "cuda/rows/range.cuh"
#include "cuda/rows/tuning.hpp"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

/// A warp's rows in one operand, and their tile in shared memory.
template <class T>
struct RowTile {
  const core::BasicRowProblem<core::kPlainOperandCount>& problem;
  Operand operand;
  const TileLayout& tile;
  int room;  // the warp's shared memory
  int64_t first_row;
  int rows;

  [[nodiscard]] SOFTLY_DEVICE auto range(int index) const {
    return row_range<T>(problem, operand, first_row + index, 0, int(problem.length) * (tile.flat ? rows : 1));
  }

  /// Calls `body(range, place, movers)` for each range that this lane helps to move.
  template <class Body>
  SOFTLY_DEVICE void each_range(Body body) const {
    cuda::each_range<ThisWarp>(tile.flat ? 1 : rows, tile.movers, [&](int index, Movers movers) {
      const auto one = range(index);
      body(one, shared_memory<std::remove_const_t<T>>(room + tile.offset + index * tile.pitch) + one.lead(),
           movers);
    });
  }

  /// Lane r gets the byte in shared memory at which row r starts, less r * pitch. That differs between rows
  /// with their alignment. Only a flat tile has over 32 rows, and there it is the same for all.
  [[nodiscard]] SOFTLY_DEVICE int start() const {
    return room + tile.offset +
           range(tile.flat ? 0 : min(ThisWarp::rank(), rows - 1)).lead() * int(sizeof(T));
  }
};

/// Transforms every row of the warp's tiles. A team past the last row works on stale shared memory, and its
/// results are never copied out.
template <int Lanes, int Slots, class Op, class Form, class Reduces>
SOFTLY_DEVICE void transform_tile(const Op& op, const TiledRows& shape,
                                  const Values<int, Op::kStreams>& input_starts, int output_start, Form form,
                                  Reduces reduces, int64_t first_row, int rows) {
  using T = typename Op::Element;
  constexpr int kChunk = Slots > 16 ? 4 : Slots > 4 ? 2 : 1;
  constexpr int kFilled = Slots == 1 ? 0 : Slots / 2 + (Lanes == 1 ? 1 : 0);
  const int rank = Team{Lanes}.rank();
  const int length = int(op.problem.length);
  const auto mine = [&](int i) { return i < kFilled || i * Lanes < length - rank; };

  int row = ThisWarp::rank() / Lanes * shape.team_step;
  const auto place = [&](int start, const TileLayout& tile) {
    return (Lanes == 1 ? start : __shfl_sync(kWholeWarp, start, row)) + row * tile.pitch;
  };
  const int end = row + min(rows, shape.turns * shape.turn_step);
#pragma unroll 1
  do {
    HeldRow<Op, Lanes, 1, Slots, kChunk> held({}, core::ceil_div<unsigned>(length, Lanes));
    const auto from = generate<Op::kStreams>(
        [&](int s) { return shared_memory<T>(place(input_starts[s], shape.inputs[s])) + rank; });
    held.each([&](int i) {
      unrolled<Op::kStreams>([&](int s) {
        held.values[s][i] = Op::padding();
        if (mine(i)) held.values[s][i] = widen(from[s][i * Lanes]);
      });
    });
    held.transform(typename Op::Row(op, first_row + row), form,
                   (reduces || Op::kStreams > 1) && rank == 0 && row < rows);
    if (reduces) continue;

    const int to = place(output_start, shape.output);
    __syncwarp();  // no result may overwrite an element that another lane still reads
    op.with_output_type([&](auto type) {
      using Out = decltype(type);
      held.each_chunk([&](int first) {
        const auto results = held.template results<Out>(first);
        unrolled<kChunk>([&](int i) {
          if (mine(first + i)) shared_memory<Out>(to)[rank + (first + i) * Lanes] = results[i];
        });
      });
    });
  } while ((row += shape.turn_step) < end);
}

template <class Op, int Lanes, int Slots>
__global__ void tiled_rows(const __grid_constant__ Op op, const __grid_constant__ TiledRows shape) {
  const auto& problem = op.problem;
  const int warp = int(threadIdx.x) / kWarp;
  const int rows_per_warp = shape.turns * (kWarp / Lanes);
  const int64_t first_row = (int64_t(blockIdx.x) * (blockDim.x / kWarp) + warp) * rows_per_warp;
  if (first_row >= problem.rows) return;
  const int rows = int(min(int64_t(rows_per_warp), problem.rows - first_row));
  const int room = warp * shape.warp_bytes;
  const auto output = [&](auto type) {
    return RowTile<decltype(type)>{problem, core::kOutput, shape.output, room, first_row, rows};
  };

  const Loader<ThisWarp> loader(shape.copy, {shared_memory<uint64_t>(room + shape.warp_bytes - 16)});
  const auto input_starts = generate<Op::kStreams>([&](int s) {
    const RowTile<const typename Op::Element> input{problem, Op::input(s), shape.inputs[s],
                                                    room,    first_row,    rows};
    input.each_range([&](const auto& range, auto* place, Movers movers) {
      loader.add(range, place, movers, op.readable[s]);
    });
    return input.start();
  });
  int output_start = 0;
  op.with_output_type([&](auto type) { output_start = output(type).start(); });
  loader.finish();

  op.with_form([&](auto form) {
    const auto transform = [&](auto reduces) {
      transform_tile<Lanes, Slots>(op, shape, input_starts, output_start, form, reduces, first_row, rows);
    };
    if constexpr (Op::kStreams > 1) {
      transform(Flag<false>{});
    } else if constexpr (Slots <= 8) {
      with_flag(form && op.reduces, transform);  // a test in the loop would cost as much as an element
    } else {
      transform(form && op.reduces);
    }
  });
  if (op.reduces) return;

  const Storer<ThisWarp> storer(shape.copy);
  op.with_output_type([&](auto type) {
    output(type).each_range(
        [&](const auto& range, const auto* place, Movers movers) { storer.add(range, place, movers); });
  });
  storer.finish();
}

}  // namespace

void launch(const TiledRows& shape, const Launch& call) {
  with_operation<Reader::plain>(call.problem, [&](const auto& op) {
    using Op = std::decay_t<decltype(op)>;
    constexpr int kSize = sizeof(typename Op::Element);
    with_powers_of_two<1, tuning::longest_short_row(kSize)>([&](auto capacity) {
      constexpr tuning::LaneLayout kLayout = tuning::tiled_layout(decltype(capacity)::value, kSize);
      if (shape.lanes * shape.slots == capacity) {
        enqueue(tiled_rows<Op, kLayout.lanes, kLayout.slots>, grid_of(call), call, op, shape);
      }
    });
  });
}

}  // namespace softly::cuda
