// The kernel for short rows of any length and alignment, and for small tables. A warp copies some to shared
// memory in whole packs, its lanes take them element by element, and the results go back the same way.
#pragma once

#include "cuda/rows/direct_share.cuh"
#include "cuda/rows/dispatch.cuh"
#include "cuda/rows/launch.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

/// A warp's rows, and their tiles in shared memory. With the plain reader, each range is one row.
template <class Op>
class WarpTiles {
  static constexpr bool kTables = Op::kReader != Reader::plain;

 public:
  const Op& op;
  const TiledRows& shape;
  IndexOf<Op> first_row;
  int rows;

  SOFTLY_DEVICE WarpTiles(const Op& op, const TiledRows& shape, int warp, IndexOf<Op> first_row)
      : op(op),
        shape(shape),
        first_row(first_row),
        rows(int(min(IndexOf<Op>{shape.rows}, IndexOf<Op>(op.problem.rows) - first_row))),
        room_(warp * shape.warp_bytes) {}

  /// Copies the inputs to their tiles. A flat tile moves as one, unless some of its rows must not be read.
  SOFTLY_DEVICE void load() const {
    const Loader<ThisWarp> loader(shape.copy, {shared_memory<uint64_t>(room_ + shape.warp_bytes - 16)});
    const bool all = width() > 1 || op.reads_all(first_row, rows);
    const auto load_tile = [&](const TileLayout& tile, Operand operand) {
      each_range(tile, operand, tile.flat && all,
                 [&](const char* from, int place, int count, int64_t row, Movers movers) {
                   int skipped = 0;
                   if (Op::kReader != Reader::plain && !(tile.flat && all)) {
                     const core::Span kept = typename Op::Row(op, row).span();
                     skipped = int(kept.begin) * tile.size;
                     count = int(kept.end - kept.begin);
                   }
                   loader.add(contiguous_range(from + skipped, count * tile.size),
                              shared_memory(place + skipped), movers, tile.readable);
                 });
    };
    if constexpr (Op::kInRegisters) {
#pragma unroll 1
      for (const TileLayout& tile : shape.inputs) {
        if (tile.staged) load_tile(tile, tile.operand);
      }
    } else {
      unrolled<Op::kStreams>([&](int s) { load_tile(shape.inputs[s], input(s)); });
    }
    loader.finish();
  }

  SOFTLY_DEVICE void store() const {
    const Storer<ThisWarp> storer(shape.copy);
    op.with_output_type([&](auto type) {
      using Out = decltype(type);
      each_range(shape.output, core::kOutput, shape.output.flat,
                 [&](char* to, int place, int count, int64_t /*row*/, Movers movers) {
                   storer.add(contiguous_range(reinterpret_cast<Out*>(to), count), shared_memory<Out>(place),
                              movers);
                 });
    });
    storer.finish();
  }

  [[nodiscard]] SOFTLY_DEVICE int width() const { return kTables ? shape.width.value : 1; }

  [[nodiscard]] SOFTLY_DEVICE char* address(const TileLayout& tile, Operand operand, int64_t row) const {
    return static_cast<char*>(op.problem.array[operand].data) +
           op.problem.row_offset(operand, row) * tile.size;
  }

  [[nodiscard]] SOFTLY_DEVICE int range_of(int index) const {
    return kTables ? shape.width.divide(index) : index;
  }

  /// The first of the warp's rows that has the same elements of an option as row `index`. Only that one is
  /// staged.
  [[nodiscard]] SOFTLY_DEVICE int home(const TileLayout& tile, int index) const {
    return Op::kInRegisters && tile.repeats ? max(0, index - op.problem.place_in_run(first_row + index))
                                            : index;
  }

  [[nodiscard]] SOFTLY_DEVICE int start(const TileLayout& tile) const { return room_ + tile.offset; }

  /// Moves a place on until it is aligned as `address` is.
  static SOFTLY_DEVICE int aligned(int place, const void* address) {
    return place + misalignment(static_cast<const char*>(address) - place);
  }

 private:
  /// Calls `body(address, place, elements, row, movers)` for each range that this lane helps to move.
  template <class Body>
  SOFTLY_DEVICE void each_range(const TileLayout& tile, Operand operand, bool flat, Body body) const {
    cuda::each_range<ThisWarp>(flat ? 1 : rows, flat ? kWarp : tile.movers, [&](int index, Movers movers) {
      if (home(tile, index) != index) return;
      char* const first = address(tile, operand, first_row + index);
      body(first, aligned(start(tile) + index * tile.pitch, first),
           int(op.problem.length) * (flat ? rows : 1), first_row + index, movers);
    });
  }

  int room_;  // the warp's shared memory
};

/// Elements in shared memory, which are loaded only when they are used. The first `Filled` are loaded even if
/// they are not wanted, which saves a test.
template <class E, int Filled>
struct Staged {
  int first;  // in bytes, like the stride
  int stride;
  SlotSet wanted;
  Work<E> fill;

  SOFTLY_DEVICE Work<E> operator[](int slot) const {
    Work<E> value = fill;
    if (slot < Filled || has(wanted, slot)) value = widen(*shared_memory<E>(first + stride * slot));
    return value;
  }
};

/// A share of a row in a warp's tiles. A team past the last row may work on stale shared memory, and its
/// results are never copied out. An option that has no tile is read as a DirectShare reads it. A plain row
/// fills the first `Filled` slots.
template <class Op, class Base, int Filled>
struct TileShare : DirectShare<Op, Base> {
  using Direct = DirectShare<Op, Base>;
  using Tiles = WarpTiles<Op>;
  static constexpr bool kFills = Op::kReader == Reader::plain;
  template <class E>
  using Elements = Staged<E, kFills ? Filled : Base::kSlots>;

  const Tiles& tiles;
  int index;                             // of the row, in the warp
  Values<int, kMostStreams + 1> starts;  // of the streams' tiles, and the output's

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE Elements<E> fetch(Operand operand, SlotSet wanted, E fill) const {
    const int s = operand == core::kInput ? 0 : 1;
    return {place<E>(tiles.shape.inputs[s], operand, starts[s], tiles.shape.even, index), stride<E>(), wanted,
            widen(fill)};
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE Elements<E> fetch_option(Operand operand, SlotSet wanted) const {
    return {option_place<E>(tiles.shape.inputs[TiledRows::kReals], operand), stride<E>(), wanted, 0};
  }

  [[nodiscard]] SOFTLY_DEVICE SlotSet fetch_flags(Operand operand, SlotSet wanted) const {
    const TileLayout& tile = tiles.shape.inputs[TiledRows::kFlags];
    if (!tile.staged) return Direct::fetch_flags(operand, wanted);
    const int first = option_place<uint8_t>(tile, operand);
    const int step = stride<uint8_t>();
    return wanted & this->slots_where([&](int i) { return *shared_memory<uint8_t>(first + step * i); });
  }

  template <class Out, class Held>
  SOFTLY_DEVICE void put(const Held& held) const {
    const int to =
        place<Out>(tiles.shape.output, core::kOutput, starts[kMostStreams], tiles.shape.even, index);
    const int step = stride<Out>();
    __syncwarp();  // no result may overwrite an element that another lane still reads
    held.each_chunk([&](int first) {
      const auto results = narrow<Out>(held.chunk(first));
      unrolled<Base::kChunk>([&](int i) {
        if (first + i < Filled || has(this->slots, first + i))
          *shared_memory<Out>(to + step * (first + i)) = results[i];
      });
    });
    if (!kFills) __syncwarp();  // no lane may read past its next row while another still writes there
  }

 private:
  template <class E>
  [[nodiscard]] SOFTLY_DEVICE int stride() const {
    const int bytes = tiles.width() * this->step.value * int(sizeof(E));
    return kFills ? bytes : opaque(bytes);  // or each address would take two instructions
  }

  /// That of the thread's first element, if its row has the place of the warp's row `home`.
  template <class E>
  [[nodiscard]] SOFTLY_DEVICE int place(const TileLayout& tile, Operand operand, int start, bool even,
                                        int home) const {
    const int range = tiles.range_of(home);
    int byte = start + range * tile.pitch + (home - range * tiles.width()) * int(sizeof(E));
    if (!even) byte = Tiles::aligned(byte, row_start<const E>(tiles.op.problem, operand, this->row));
    return byte + tiles.width() * int(this->first) * int(sizeof(E));
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE int option_place(const TileLayout& tile, Operand operand) const {
    return place<E>(tile, operand, tiles.start(tile), false, tiles.home(tile, index));
  }
};

/// A plain operation has a kernel for each number of `Lanes`. The others have 0 for it, and take it from the
/// shape.
template <class Op, int Lanes, int Slots>
__global__ void __launch_bounds__(Lanes > 0 ? 0 : tuning::kShortRowThreads,
                                  Lanes > 0                                            ? 0
                                  : Op::kStreams > 1 || Op::kReader == Reader::general ? 8
                                                                                       : 10)
    tiled_rows(const __grid_constant__ Op op, const __grid_constant__ TiledRows shape) {
  constexpr bool kPlain = Lanes > 0;
  constexpr int kFilled = !kPlain || Slots == 1 ? 0 : Slots / 2 + (Lanes == 1 ? 1 : 0);
  using Base = std::conditional_t<kPlain,
                                  Share<Op, 1, Slots,
                                        (Slots > 16  ? 4
                                         : Slots > 4 ? 2
                                                     : 1),
                                        Slots / 2 + 1>,
                                  ElementShare<Op, Slots>>;
  using Tiles = WarpTiles<Op>;

  // From a shuffle, the compiler knows that it is the same in all lanes.
  const int warp = __shfl_sync(kWholeWarp, int(threadIdx.x / kWarp), 0);
  const auto first_row = (IndexOf<Op>(blockIdx.x) * int(blockDim.x / kWarp) + warp) * shape.rows;
  if (first_row >= IndexOf<Op>(op.problem.rows)) return;
  const Tiles tiles(op, shape, warp, first_row);
  const auto start_of = [&](const TileLayout& tile, Operand operand) {
    return shape.even ? Tiles::aligned(tiles.start(tile), tiles.address(tile, operand, first_row))
                      : tiles.start(tile);
  };
  const Values<int, kMostStreams + 1> starts{start_of(shape.inputs[0], input(0)),
                                             Op::kStreams > 1 ? start_of(shape.inputs[1], input(1)) : 0,
                                             start_of(shape.output, core::kOutput)};
  tiles.load();

  const Divisor lanes = kPlain ? Divisor(kPlain ? Lanes : 1) : shape.lanes;
  const Team team{lanes.value};
  const int own = lanes.divide(ThisWarp::rank()) * shape.team_step;
  const int end = min(tiles.rows, shape.turns * shape.turn_step);
  const Base first(team, lanes, shape.slots, first_row, team.rank(), int(op.problem.length) - team.rank(),
                   true);
#pragma unroll 1
  for (int turn = 0; turn < end; turn += shape.turn_step) {
    Base share = first;
    share.leads = own + turn < tiles.rows;
    const int index = share.leads || kPlain ? own + turn : 0;
    share.row += index;
    if (!share.leads && !kPlain) share.slots = 0;
    transform_share(op, TileShare<Op, Base, kFilled>{{share, op, false}, tiles, index, starts}, NoMerge{});
  }
  if (!op.reduces) tiles.store();
}

template <class Op>
void launch(const Op& op, const TiledRows& shape, const Launch& call) {
  using T = typename Op::Element;
  if constexpr (Op::kReader == Reader::plain) {
    with_powers_of_two<1, tuning::longest_short_row(sizeof(T))>([&](auto capacity) {
      constexpr tuning::LaneLayout kLayout = tuning::tiled_layout(decltype(capacity)::value, sizeof(T));
      if (shape.lanes.value == kLayout.lanes && shape.slots <= kLayout.slots &&
          2 * shape.slots > kLayout.slots)
        enqueue(tiled_rows<Op, kLayout.lanes, kLayout.slots>, grid_of(call), call, op, shape);
    });
  } else {
    with_slots<Op, 8>(shape.slots, [&](auto slots) {
      enqueue(tiled_rows<Op, 0, decltype(slots)::value>, grid_of(call), call, op, shape);
    });
  }
}

}  // namespace softly::cuda
