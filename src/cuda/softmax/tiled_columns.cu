// The kernel for a strided axis of any shape and alignment, with nothing transposed. Adjacent rows lie side
// by side like the columns of a table. A block copies a tile of that table to shared memory, teams take its
// columns into registers one by one, and the results go back the same way. The order of additions follows
// from the pieces' length alone, so the tile's other dimensions are free to follow the strides.
#include "cuda/rows/held.cuh"
#include "cuda/rows/pieces.cuh"
#include "cuda/rows/tuning.hpp"
#include "cuda/softmax/column_tile.cuh"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

/// Makes a row's last piece as long as the others.
template <class Op>
SOFTLY_DEVICE void pad_tile(const TiledColumns& shape, const TileBounds& bounds,
                            const Values<int, Op::kStreams>& starts) {
  using T = typename Op::Element;
#pragma unroll 1
  for (int k = int(threadIdx.x); k < (shape.piece_length - bounds.positions) * bounds.columns;
       k += int(blockDim.x)) {
    unrolled<Op::kStreams>([&](int s) {
      shared_memory<T>(starts[s] + (bounds.positions + k / bounds.columns) *
                                       shape.inputs[s].pitch)[k % bounds.columns] = T(Op::padding());
    });
  }
  __syncthreads();  // no thread may read the padding before it is written
}

/// A lane's elements of one column: every `team.size`-th, from its rank.
template <class Op>
struct ColumnShare {
  const TiledColumns& shape;
  const Values<int, Op::kStreams>& input_starts;
  int output_start;
  Team team;
  int top;  // the first element's place down the tile
  int column;
  int count;
  int64_t row;
  int piece;
  bool present;  // teams past the last column stay for the shuffles: they repeat it, and write nothing

  [[nodiscard]] SOFTLY_DEVICE typename Op::W input(int stream, int i) const {
    return widen(element<typename Op::Element>(input_starts[stream], shape.inputs[stream], i));
  }

  template <class Out>
  [[nodiscard]] SOFTLY_DEVICE Out& output(int i) const {
    return element<Out>(output_start, shape.output, i);
  }

  [[nodiscard]] SOFTLY_DEVICE bool owner() const { return present && team.rank() == 0; }

 private:
  template <class E>
  [[nodiscard]] SOFTLY_DEVICE E& element(int start, const TileLayout& tile, int i) const {
    return *shared_memory<E>(start + top * tile.pitch + column * int(sizeof(E)) +
                             i * (tile.pitch * team.size));
  }
};

/// The plain forward operation has a kernel for every number of slots. Each other operation has one kernel,
/// which skips the slots that a column does not use.
template <class Op>
constexpr bool kEverySize = !Op::kOptions && Op::kStreams == 1;

template <class Op, int Slots>
using HeldShare = HeldColumn<Op, TeamLanes, Slots, kEverySize<Op> ? Slots : tuning::kColumnSlotStep>;

/// Takes one column into registers, and leaves its results in the output's tile, or its piece's state in
/// scratch memory.
template <int Slots, class Op, class Form>
SOFTLY_DEVICE void transform_plain(const Op& op, const Pieces& pieces, const ColumnShare<Op>& share,
                                   Form form) {
  constexpr int kFilled = HeldShare<Op, Slots>::kChunk - tuning::kColumnSlotStep;
  const auto mine = [&](int i) { return i < kFilled || i < share.count; };
  const typename Op::Row row(op, share.row);
  typename Op::Ending ending{};
  if (pieces.phase == Phase::finish) ending = fetch_ending<Op>(pieces, share.row);

  HeldShare<Op, Slots> held({share.team}, share.shape.slots);
  held.each([&](int i) {
    unrolled<Op::kStreams>([&](int s) {
      held.values[s][i] = Op::padding();
      if (mine(i)) held.values[s][i] = share.input(s, i);
    });
  });
  if (pieces.phase == Phase::finish) {
    held.each([&](int i) { held.values[0][i] = row.result(held.slot(i), form, ending); });
  } else {
    const auto state = row.reduce_held(held, form);
    if (pieces.phase == Phase::reduce) {
      if (share.owner()) leave_state(pieces, share.row, share.piece, state);
      return;
    }
    held.complete(row, form, row.finish(state, form, share.owner()));
  }

  __syncwarp();  // no result may overwrite an element that a team past the last column still reads
  if (!share.present || op.reduces) return;
  op.with_output_type([&](auto type) {
    using Out = decltype(type);
    held.each([&](int i) {
      if (mine(i)) share.template output<Out>(i) = Out(held.values[0][i]);
    });
  });
}

/// The same with options. They take too much code to unroll, so their loops keep the logits in local memory.
template <int Slots, class Op, class Form>
SOFTLY_DEVICE void transform_general(const Op& op, const Pieces& pieces, const ColumnShare<Op>& share,
                                     Form form) {
  using W = typename Op::W;
  const typename Op::Row row(op, share.row);
  const core::Span span = row.options.span();
  const auto position = [&](int i) {
    return int64_t(share.piece) * share.shape.piece_length + share.team.rank() + i * share.team.size;
  };
  const auto inside = [&](int i) {
    return i < share.count && position(i) >= span.begin && position(i) < span.end;
  };

  Values<Values<W, Op::kStreams>, Slots> applied;
#pragma unroll 1
  for (int i = 0; i < share.shape.slots; ++i) {
    auto streams = generate<Op::kStreams>([](int) { return Values<W, 1>{Op::padding()}; });
    if (inside(i)) {
      streams =
          row.apply_options(generate<Op::kStreams>([&](int s) { return Values<W, 1>{share.input(s, i)}; }),
                            row.options.at(position(i)));
    }
    applied[i] = generate<Op::kStreams>([&](int s) { return streams[s][0]; });
  }

  typename Op::Ending ending;
  if (pieces.phase == Phase::finish) {
    ending = fetch_ending<Op>(pieces, share.row);
  } else {
    HeldShare<Op, Slots> held({share.team}, share.shape.slots);
    held.each([&](int i) { unrolled<Op::kStreams>([&](int s) { held.values[s][i] = applied[i][s]; }); });
    const auto state = row.reduce_held(held, form);
    if (pieces.phase == Phase::reduce) {
      if (share.owner()) leave_state(pieces, share.row, share.piece, state);
      return;
    }
    ending = row.finish(state, form, share.owner());
  }

  __syncwarp();  // no result may overwrite an element that a team past the last column still reads
  if (!share.present || op.reduces) return;
  op.with_output_type([&](auto type) {
    using Out = decltype(type);
#pragma unroll 1
    for (int i = 0; i < share.count; ++i) {
      Values<W, 1> result{inside(i) ? row.result(applied[i], form, ending) : row.excluded(form, ending)};
      if (inside(i) && row.needs_fix_up(ending))
        result = row.options.template fix_up_gradient<Out>(result, position(i));
      share.template output<Out>(i) = Out(result[0]);
    }
  });
}

/// Deals the tile's columns to the block's teams.
template <int Slots, class Op, class Form>
SOFTLY_DEVICE void transform_tile(const Op& op, const TiledColumns& shape, const Pieces& pieces,
                                  const TileBounds& bounds, const Values<int, Op::kStreams>& input_starts,
                                  int output_start, Form form) {
  const Team team{shape.lanes};
  const int shift = log2_of(team.size);
  const int count = (shape.piece_length - team.rank() + team.size - 1) >> shift;
  const int place_in_warp = ThisWarp::rank() >> shift;
#pragma unroll 1
  for (int index = int(threadIdx.x) >> shift; index - place_in_warp < bounds.columns;
       index += blockDim.x >> shift) {
    const int own = min(index, bounds.columns - 1);
    const int table = int(__umulhi(own, shape.table_reciprocal));
    const ColumnShare<Op> share{shape,
                                input_starts,
                                output_start,
                                team,
                                table * shape.piece_length + team.rank(),
                                own - table * shape.width,
                                count,
                                bounds.first_row + own,
                                bounds.piece,
                                index < bounds.columns};
    if constexpr (Op::kOptions) {
      transform_general<Slots>(op, pieces, share, form);
    } else {
      transform_plain<Slots>(op, pieces, share, form);
    }
  }
}

/// The blocks that a multiprocessor must fit. That caps a thread's registers just above what its values need,
/// at 64, 80, 128 or 255.
template <class Op>
constexpr int resident_blocks(int slots) {
  const int registers = slots * Op::kStreams * int(sizeof(typename Op::W)) / 4;
  return registers <= 20 && sizeof(typename Op::W) == 4 ? 4
         : registers <= 32 && kEverySize<Op>            ? 3
         : registers <= 64                              ? 2
                                                        : 1;
}

template <class Op, int Slots>
__global__ void __launch_bounds__(tuning::kMostThreads, resident_blocks<Op>(Slots))
    tiled_columns(const __grid_constant__ Op op, const __grid_constant__ TiledColumns shape,
                  const Pieces pieces) {
  using RowProblem = decltype(op.problem);
  const RowProblem& problem = op.problem;
  const TileBounds bounds(problem, shape, pieces);
  const bool writes = !op.reduces && pieces.phase != Phase::reduce;
  const auto output = [&](auto type) {
    return ColumnTile<decltype(type), RowProblem>(problem, core::kOutput, shape.output, bounds);
  };

  const Loader<ThisBlock> loader(shape.copy, {shared_memory<uint64_t>(shape.barrier_offset)});
  const auto input_starts = generate<Op::kStreams>([&](int s) {
    const ColumnTile<const typename Op::Element, RowProblem> input(problem, Op::input(s), shape.inputs[s],
                                                                   bounds);
    if constexpr (Op::kOptions) {
      if (shape.kept_only) {
        input.load_kept(shape);
        return input.start();
      }
    }
    input.each_range([&](const auto& range, auto* place, Movers movers) {
      loader.add(range, place, movers, op.readable[s]);
    });
    if (shape.prefetch > 0 && pieces.phase == Phase::reduce)
      input.prefetch_later(shape.prefetch, op.readable[s]);
    return input.start();
  });
  int output_start = 0;
  if (writes) op.with_output_type([&](auto type) { output_start = output(type).start(); });
  loader.finish();
  if (bounds.positions < shape.piece_length) pad_tile<Op>(shape, bounds, input_starts);

  op.with_form(
      [&](auto form) { transform_tile<Slots>(op, shape, pieces, bounds, input_starts, output_start, form); });
  if (!writes) return;

  const Storer<ThisBlock> storer(shape.copy);
  op.with_output_type([&](auto type) {
    output(type).each_range(
        [&](const auto& range, const auto* place, Movers movers) { storer.add(range, place, movers); });
  });
  storer.finish();
}

}  // namespace

void launch(const TiledColumns& shape, const Launch& call) {
  const auto launch_with = [&](const auto& op) {
    using Op = std::decay_t<decltype(op)>;
    constexpr int kStep = kEverySize<Op> ? tuning::kColumnSlotStep : tuning::kColumnSlots;
    with_multiples<kStep, tuning::kColumnSlots>([&](auto slots) {
      if (shape.slots <= slots && shape.slots > slots - kStep) {
        enqueue(tiled_columns<Op, decltype(slots)::value>, grid_of(call), call, op, shape, call.pieces);
      }
    });
  };
  if (call.plan.reader == Reader::general) return with_operation<Reader::general>(call.problem, launch_with);
  with_operation<Reader::plain>(call.problem, launch_with);
}

}  // namespace softly::cuda
