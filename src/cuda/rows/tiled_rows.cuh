// The kernel for short rows of any length and alignment, and for small tables. A warp copies some to shared
// memory in whole packs, its lanes take them element by element, and the results go back the same way.
#pragma once

#include "cuda/rows/dispatch.cuh"
#include "cuda/rows/launch.hpp"
#include "cuda/rows/range.cuh"
#include "cuda/rows/share.cuh"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

/// A warp's rows, and their tiles in shared memory. Without `Tables`, each range is one row.
template <class Op, bool Tables>
class WarpTiles {
 public:
  const Op& op;
  const TiledRows& shape;
  IndexOf<Op> first_row;
  int rows;

  SOFTLY_DEVICE WarpTiles(const Op& op, const TiledRows& shape, IndexOf<Op> first_row)
      : op(op),
        shape(shape),
        first_row(first_row),
        rows(int(min(IndexOf<Op>{shape.rows}, IndexOf<Op>(op.problem.rows) - first_row))),
        room_(int(threadIdx.x / kWarp) * shape.warp_bytes) {}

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

  [[nodiscard]] SOFTLY_DEVICE int width() const { return Tables ? shape.width.value : 1; }

  [[nodiscard]] SOFTLY_DEVICE char* address(const TileLayout& tile, Operand operand, int64_t row) const {
    return static_cast<char*>(op.problem.array[operand].data) +
           op.problem.row_offset(operand, row) * tile.size;
  }

  /// The byte in shared memory at which the warp's row `index` starts, if its tile starts at `start`.
  [[nodiscard]] SOFTLY_DEVICE int place(const TileLayout& tile, int start, int index) const {
    const int range = Tables ? shape.width.divide(index) : index;
    return start + range * tile.pitch + (index - range * width()) * tile.size;
  }

  [[nodiscard]] SOFTLY_DEVICE int start(const TileLayout& tile) const { return room_ + tile.offset; }

  /// Moves a place on until it is aligned as `address` is.
  static SOFTLY_DEVICE int aligned(int place, const char* address) {
    return place + misalignment(address - place);
  }

 private:
  /// Calls `body(address, place, elements, row, movers)` for each range that this lane helps to move.
  template <class Body>
  SOFTLY_DEVICE void each_range(const TileLayout& tile, Operand operand, bool flat, Body body) const {
    cuda::each_range<ThisWarp>(flat ? 1 : rows, flat ? kWarp : tile.movers, [&](int index, Movers movers) {
      char* const first = address(tile, operand, first_row + index);
      body(first, aligned(start(tile) + index * tile.pitch, first),
           int(op.problem.length) * (flat ? rows : 1), first_row + index, movers);
    });
  }

  int room_;  // the warp's shared memory
};

/// Elements that are near enough to be loaded only when they are used. The first `Filled` are always wanted.
template <class E, int Filled>
struct Nearby {
  const E* first;
  int stride;
  SlotSet wanted;
  E fill;

  SOFTLY_DEVICE Work<E> operator[](int slot) const {
    Work<E> value = widen(fill);
    if (slot < Filled || has(wanted, slot)) value = widen(first[int64_t{stride} * slot]);
    return value;
  }
};

/// A share of a row in a warp's tiles. A team past the last row may work on stale shared memory, and its
/// results are never copied out.
template <class Tiles, class Base, int Filled>
struct TileShare : Base {
  const Tiles& tiles;
  int index;                             // of the row, in the warp
  Values<int, kMostStreams + 1> starts;  // of the streams' tiles, and the output's

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE Nearby<E, Filled> fetch(Operand operand, SlotSet wanted, E fill) const {
    if (operand <= core::kUpstream) {
      const int s = operand == core::kInput ? 0 : 1;
      return {element<E>(tiles.shape.inputs[s], operand, starts[s]), stride(), wanted, fill};
    }
    const TileLayout& tile =
        tiles.shape.inputs[operand == core::kWhere ? TiledRows::kFlags : TiledRows::kReals];
    const char* row = tiles.address(tile, operand, this->row);
    if (tile.staged) row = shared_memory(Tiles::aligned(tiles.place(tile, tiles.start(tile), index), row));
    const int along = tile.staged ? tiles.width() : int(tiles.op.problem.dims[0].stride[operand]);
    return {reinterpret_cast<const E*>(row) + along * int(this->first), along * this->step.value, wanted,
            fill};
  }

  [[nodiscard]] SOFTLY_DEVICE SlotSet fetch_flags(Operand operand, SlotSet wanted) const {
    const auto bytes = fetch<uint8_t>(operand, wanted, 0);
    SlotSet flags = 0;
    this->each_chunk([&](int first) {
      unrolled<Base::kChunk>([&](int i) {
        uint32_t flag = 0;
        if (has(wanted, first + i)) flag = bytes.first[int64_t{bytes.stride} * (first + i)];
        if (flag != 0) flags |= 1U << (first + i);
      });
    });
    return flags;
  }

  template <class Out, class Held>
  SOFTLY_DEVICE void put(const Held& held) const {
    Out* const to = element<Out>(tiles.shape.output, core::kOutput, starts[kMostStreams]);
    __syncwarp();  // no result may overwrite an element that another lane still reads
    held.each_chunk([&](int first) {
      const auto results = narrow<Out>(held.chunk(first));
      unrolled<Base::kChunk>([&](int i) {
        if (first + i < Filled || has(this->slots, first + i)) to[stride() * (first + i)] = results[i];
      });
    });
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE int stride() const { return tiles.width() * this->step.value; }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE E* element(const TileLayout& tile, Operand operand, int start) const {
    int place = tiles.place(tile, start, index);
    if (!tiles.shape.even) place = Tiles::aligned(place, tiles.address(tile, operand, this->row));
    return shared_memory<E>(place + tiles.width() * int(this->first) * int(sizeof(E)));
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
  using Tiles = WarpTiles<Op, !kPlain>;

  const auto first_row =
      (IndexOf<Op>(blockIdx.x) * int(blockDim.x / kWarp) + int(threadIdx.x / kWarp)) * shape.rows;
  if (first_row >= IndexOf<Op>(op.problem.rows)) return;
  const Tiles tiles(op, shape, first_row);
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
  int index = lanes.divide(ThisWarp::rank()) * shape.team_step;
  const int end = index + min(tiles.rows, shape.turns * shape.turn_step);
#pragma unroll 1
  do {
    const bool present = index < tiles.rows;
    const int left = present || kPlain ? int(op.problem.length) - team.rank() : 0;
    const Base share(team, lanes, shape.slots, first_row + (present ? index : 0), team.rank(), left, present);
    transform_share(op, TileShare<Tiles, Base, kFilled>{share, tiles, index, starts}, NoMerge{});
  } while ((index += shape.turn_step) < end);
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
