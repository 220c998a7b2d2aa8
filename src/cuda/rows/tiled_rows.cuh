// The kernel for short rows of any length and alignment, and for small tables. A warp copies some to shared
// memory in whole packs, its lanes take them element by element, and the results go back the same way.
#pragma once

#include "cuda/rows/direct_share.cuh"
#include "cuda/rows/dispatch.cuh"
#include "cuda/rows/launch.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

constexpr int kFewestTiledSlots = 4;

/// A warp's rows, and their tiles in shared memory. Without `Tables`, each range is one row.
template <class Op, bool Tables>
class WarpTiles {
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

  /// Starts to copy the inputs to their tiles. A flat tile moves as one, from the first row that has to
  /// be read to the last.
  [[nodiscard]] SOFTLY_DEVICE Loader<ThisWarp> start_loading() const {
    const Loader<ThisWarp> loader(shape.copy, {shared_memory<uint64_t>(room_ + shape.warp_bytes - 16)});
    const core::Span read = width() > 1 ? core::Span{0, rows} : op.rows_to_read(first_row, rows);
    const auto load_tile = [&](const TileLayout& tile, Operand operand) {
      const bool flat = tile.flat;
      const bool in_runs = Op::kInRegisters && tile.run_pitch != 0;
      each_range(flat      ? 1
                 : in_runs ? run_of(first_row + rows - 1) + 1
                           : rows,
                 flat ? kWarp : tile.movers, [&](int k, Movers movers) {
                   int index = k;
                   int begin = 0;
                   int end = int(op.problem.length);
                   if (flat) {
                     begin = end * int(read.begin);
                     end *= int(read.end);
                   } else if (in_runs) {
                     const auto start_of = [&](int run) {
                       return (op.problem.run_of(first_row) + run) * int(op.problem.dims[1].extent) -
                              int(first_row);
                     };
                     index = max(0, start_of(k));
                     if (tile.pitch > 0) end *= min(rows, start_of(k + 1)) - index;
                   } else if (Op::kReader != Reader::plain) {
                     const core::Span kept = typename Op::Row(op, first_row + index).span();
                     begin = int(kept.begin);
                     end = int(kept.end);
                   }
                   const char* const from = address(tile, operand, first_row + index);
                   const int place =
                       aligned(start(tile) + index * tile.pitch + (in_runs ? k * tile.run_pitch : 0), from);
                   loader.add(contiguous_range(from + begin * tile.size, (end - begin) * tile.size),
                              shared_memory(place + begin * tile.size), movers, tile.readable);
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
    return loader;
  }

  SOFTLY_DEVICE void store() const {
    const Storer storer(shape.copy);
    op.with_output_type([&](auto type) {
      using Out = decltype(type);
      const TileLayout& tile = shape.output;
      each_range(tile.flat ? 1 : rows, tile.flat ? kWarp : tile.movers, [&](int index, Movers movers) {
        Out* const to = row_start<Out>(op.problem, core::kOutput, first_row + index);
        storer.add(contiguous_range(to, int(op.problem.length) * (tile.flat ? rows : 1)),
                   shared_memory<Out>(aligned(start(tile) + index * tile.pitch, to)), movers);
      });
    });
    storer.finish();
  }

  [[nodiscard]] SOFTLY_DEVICE int width() const { return Tables ? shape.width.value : 1; }

  [[nodiscard]] SOFTLY_DEVICE char* address(const TileLayout& tile, Operand operand, int64_t row) const {
    return static_cast<char*>(op.problem.array[operand].data) +
           op.problem.row_offset(operand, row) * tile.size;
  }

  [[nodiscard]] SOFTLY_DEVICE int range_of(int index) const {
    return Tables ? shape.width.divide(index) : index;
  }

  /// Counted from the warp's first.
  [[nodiscard]] SOFTLY_DEVICE int run_of(int64_t row) const {
    return op.problem.run_of(row) - op.problem.run_of(first_row);
  }

  [[nodiscard]] SOFTLY_DEVICE int start(const TileLayout& tile) const { return room_ + tile.offset; }

  /// Moves a place on until it is aligned as `address` is.
  static SOFTLY_DEVICE int aligned(int place, const void* address) {
    return place + misalignment(static_cast<const char*>(address) - place);
  }

 private:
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
/// results are never copied out. A `where` that has no tile is read as a DirectShare reads it.
template <class Op, class Base, bool Tables, int Filled>
struct TileShare : DirectShare<Op, Base> {
  using Direct = DirectShare<Op, Base>;
  using Tiles = WarpTiles<Op, Tables>;
  static constexpr bool kFills = Op::kReader == Reader::plain && !Tables;
  static constexpr int kFilled = Filled;
  static constexpr bool kStaged = true;
  template <class E>
  using Elements = Staged<E, kFills ? Filled : Base::kSlots>;

  const Tiles& tiles;
  bool even;                             // as in the shape
  int index;                             // of the row, in the warp
  Values<int, kMostStreams + 1> starts;  // of the streams' tiles, and the output's

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE Elements<E> fetch(Operand operand, SlotSet wanted, E fill) const {
    const int s = operand == core::kInput ? 0 : 1;
    return {stream_place<E>(tiles.shape.inputs[s], operand, starts[s]), stride<E>(), wanted, widen(fill)};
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
    const int to = stream_place<Out>(tiles.shape.output, core::kOutput, starts[kMostStreams]);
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

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE E& element(Operand operand, typename Base::Index position) const {
    const bool reads = operand == core::kInput;
    const int first = stream_place<E>(reads ? tiles.shape.inputs[0] : tiles.shape.output, operand,
                                      starts[reads ? 0 : kMostStreams]);
    return shared_memory<E>(first)[tiles.width() * int(position - this->first)];
  }

 private:
  template <class E>
  [[nodiscard]] SOFTLY_DEVICE int stride() const {
    const int bytes = tiles.width() * this->step.value * int(sizeof(E));
    return Tables ? opaque(bytes) : bytes;  // or each address would take two instructions
  }

  /// That of the thread's first element.
  template <class E>
  [[nodiscard]] SOFTLY_DEVICE int place(const TileLayout& tile, Operand operand, int start,
                                        bool is_aligned) const {
    const int range = tiles.range_of(index);
    int byte = start + range * tile.pitch + (index - range * tiles.width()) * int(sizeof(E));
    if (!is_aligned) byte = Tiles::aligned(byte, row_start<const E>(tiles.op.problem, operand, this->row));
    return byte + tiles.width() * int(this->first) * int(sizeof(E));
  }

  /// A flat tile is aligned as a whole. A team past the last row has no address of its own, and another row's
  /// would move its place into the last rows'.
  template <class E>
  [[nodiscard]] SOFTLY_DEVICE int stream_place(const TileLayout& tile, Operand operand, int start) const {
    return place<E>(tile, operand, start, even || tile.flat);
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE int option_place(const TileLayout& tile, Operand operand) const {
    return place<E>(tile, operand, tiles.start(tile) + tiles.run_of(this->row) * tile.run_pitch, false);
  }
};

/// A multiprocessor must fit so many blocks, which caps a thread's registers at 96 to 128.
template <class Op>
constexpr int kTiledBlocks = Op::kReader == Reader::general                                ? 8
                             : Op::kStreams == 1                                           ? 10
                             : Op::kReader == Reader::plain && sizeof(typename Op::W) == 4 ? 9
                                                                                           : 8;

/// The kernels for rows have their number of `Lanes`. With 0 for it, a kernel takes that from the shape, and
/// may have tables.
template <class Op, int Lanes, int Slots>
__global__ void __launch_bounds__(tuning::kShortRowThreads, kTiledBlocks<Op>)
    tiled_rows(const __grid_constant__ Op op, const __grid_constant__ TiledRows shape) {
  constexpr bool kTables = Lanes == 0;
  // A row fills over half of its kernel's slots. With options, the shortest rows share a kernel.
  constexpr bool kSnug = !kTables && (Op::kReader == Reader::plain || Slots > kFewestTiledSlots);
  constexpr int kFilled = !kSnug || Slots == 1 ? 0 : Slots / 2 + (Lanes == 1 ? 1 : 0);
  using Base = std::conditional_t<kTables, ElementShare<Op, Slots>,
                                  Share<Op, 1, Slots,
                                        (Slots > 16  ? 4
                                         : Slots > 4 ? 2
                                                     : 1),
                                        (kSnug ? Slots / 2 + 1 : 2)>>;
  using Tiles = WarpTiles<Op, kTables>;

  // From a shuffle, the compiler knows that it is the same in all lanes.
  const int warp = __shfl_sync(kWholeWarp, int(threadIdx.x / kWarp), 0);
  const auto first_row = (IndexOf<Op>(blockIdx.x) * int(blockDim.x / kWarp) + warp) * shape.rows;
  if (first_row >= IndexOf<Op>(op.problem.rows)) return;
  const Tiles tiles(op, shape, warp, first_row);
  const auto loader = tiles.start_loading();
  const auto start_of = [&](const TileLayout& tile, Operand operand) {
    return shape.even || tile.flat
               ? Tiles::aligned(tiles.start(tile), tiles.address(tile, operand, first_row))
               : tiles.start(tile);
  };
  const Values<int, kMostStreams + 1> starts{start_of(shape.inputs[0], input(0)),
                                             Op::kStreams > 1 ? start_of(shape.inputs[1], input(1)) : 0,
                                             start_of(shape.output, core::kOutput)};

  const Divisor lanes = kTables ? shape.lanes : Divisor(kTables ? 1 : Lanes);
  const Team team{lanes.value};
  const int own = lanes.divide(ThisWarp::rank()) * shape.team_step;
  const int end = min(tiles.rows, shape.turns * shape.turn_step);
  const Base first(team, lanes, shape.slots, first_row, team.rank(), int(op.problem.length) - team.rank(),
                   true);
  const auto take_turns = [&](bool even, auto... known_form) {
#pragma unroll 1
    for (int turn = 0; turn < end; turn += shape.turn_step) {
      Base share = first;
      share.leads = own + turn < tiles.rows;
      if (share.leads || (Op::kReader == Reader::plain && even)) share.row += own + turn;
      if (!share.leads && (kTables || Op::kReader != Reader::plain)) share.slots = 0;
      const int index = share.leads || !kTables ? own + turn : 0;
      transform_share(op,
                      TileShare<Op, Base, kTables, kFilled>{{share, op, false}, tiles, even, index, starts},
                      NoMerge{}, known_form...);
    }
  };
  loader.finish();
  // In the shortest plain rows, a test in the loop would cost as much as an element.
  if (Op::kReader == Reader::plain && !kTables && Slots <= 16 && shape.even) {
    op.with_form([&](auto form) { take_turns(true, form); });
  } else {
    take_turns(shape.even);
  }
  if (!op.reduces) tiles.store();
}

template <class Op>
void launch(const Op& op, const TiledRows& shape, const Launch& call) {
  constexpr int kSize = sizeof(typename Op::Element);
  const auto run = [&](auto kernel) { enqueue(kernel, grid_of(call), call, op, shape); };
  if constexpr (Op::kHasLayouts) {
    constexpr int kLeast = Op::kReader == Reader::plain ? 1 : kFewestTiledSlots;
    if (shape.width.value == 1) {
      return with_powers_of_two<kLeast, tuning::longest_short_row(kSize)>([&](auto capacity) {
        constexpr tuning::LaneLayout kLayout = tuning::tiled_layout(decltype(capacity)::value, kSize);
        if (op.problem.length <= capacity && (2 * op.problem.length > capacity || capacity == kLeast))
          run(tiled_rows<Op, kLayout.lanes, kLayout.slots>);
      });
    }
  }
  with_slots<Op, 16>(shape.slots, [&](auto slots) { run(tiled_rows<Op, 0, decltype(slots)::value>); });
}

}  // namespace softly::cuda
