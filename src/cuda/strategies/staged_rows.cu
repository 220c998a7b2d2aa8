// Long rows. Each team of lanes stages one part of a row in shared memory and reduces it; the teams of a
// block or a cluster swap their states once; and each writes its part. Parts are cut by position in the row,
// never by address, so alignment cannot change the bits.
#include "cuda/device/run.cuh"
#include "cuda/strategies/dispatch.cuh"
#include "cuda/tuning.hpp"

namespace softly::cuda {
namespace {

/// A team's part of a row in shared memory, with room for a pack's worth of padding on each side.
template <class T, int Lanes, int Streams>
struct Part {
  using Element = T;
  static constexpr int kWidth = kPack<T>;

  Values<T*, Streams> first;
  Values<int, Streams> lead;  // how many elements `first` lies past an aligned pack
  int count;

  /// Makes the packs that hang over the ends harmless.
  SOFTLY_DEVICE void pad(T padding) const {
#pragma unroll 1
    for (int k = Team{Lanes}.rank(); k < 2 * kWidth; k += Lanes) {
      unrolled<Streams>([&](int s) { first[s][k < kWidth ? k - kWidth : count + k - kWidth] = padding; });
    }
    __syncwarp();  // other lanes read the padding
  }

  /// Calls `body(aligned)`, which tells whether packs of N from element j are aligned in every stream.
  template <int N, class Body>
  SOFTLY_DEVICE void with_alignment(int j, Body body) const {
    int offsets = 0;
    unrolled<Streams>([&](int s) { offsets |= lead[s] + j; });
    with_flag((offsets & (N - 1)) == 0, body);
  }

  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Pack<T, N> read(int stream, int j, bool aligned) const {
    if (aligned) return load<N>(first[stream] + j);
    return gather<N>([&](int i) { return first[stream][j + i]; });
  }

  /// Calls `body(j)` with the start of each of this lane's packs, which are the first stream's aligned ones.
  template <class Body>
  SOFTLY_DEVICE void each_start(Body body) const {
#pragma unroll 2
    for (int j = Team{Lanes}.rank() * kWidth - lead[0]; j < count; j += Lanes * kWidth) body(j);
  }

  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    with_alignment<kWidth>(-lead[0], [&](auto aligned) {
      each_start([&](int j) { body(generate<Streams>([&](int s) { return read<kWidth>(s, j, aligned); })); });
    });
  }
};

/// Forms the logits of a staged part once, in the working type. They replace elements of the same size, and
/// go to `room` otherwise.
template <class Row, class T, int Lanes>
SOFTLY_DEVICE auto form_logits(const Row& row, const Part<T, Lanes, 1>& part, char* room) {
  using W = Work<T>;
  W* const first = sizeof(W) == sizeof(T) ? reinterpret_cast<W*>(part.first[0])
                                          : reinterpret_cast<W*>(room) + part.lead[0];
  part.each_start([&](int j) {
    const auto elements = widen(load<kPack<T>>(part.first[0] + j));
    store_shared(first + j, gather<kPack<T>>([&](int i) { return row.form(elements[i]); }));
  });
  __syncwarp();  // padding overwrites the ends of other lanes' packs
  return Part<W, Lanes, 1>{{first}, {part.lead[0] % kPack<W>}, part.count};
}

/// Where a team stands in its block and its row.
template <int Lanes>
struct TeamPlace {
  int team;  // in the block
  int part;  // of the block's piece of the row
  int piece;
  int64_t row;
  bool present;  // teams past the last row stay for the shuffles, with a part of nothing

  SOFTLY_DEVICE TeamPlace(const Problem& problem, const StagedRows& shape, const Pieces& pieces) {
    const BlockPlace block = BlockPlace::pieces_first(pieces);
    team = threadIdx.x / Lanes;
    part = shape.parts == 1 ? 0 : team;
    piece = block.piece;
    row = shape.parts == 1 ? int64_t(block.group) * (blockDim.x / Lanes) + team : block.group;
    present = row < problem.rows;
    row = min(row, problem.rows - 1);
  }
};

/// Gives every team the states of all the teams that share its block, or its cluster if `blocks` > 1.
template <int Lanes, class State>
SOFTLY_DEVICE void swap_states(const State& own, State* states, int index, int blocks, ByteBarrier swapped) {
  const int rank = Team{Lanes}.rank();
  if (blocks > 1) {
    cluster::wait();  // a block must have set up its barrier before anything is sent to it
    if (rank < blocks) cluster::send(rank, states + index, own, swapped);
    swapped.await();
  } else {
    if (rank == 0) states[index] = own;
    __syncthreads();  // every team reads every state
  }
}

template <class Op, class Tile, class Form>
SOFTLY_DEVICE void write_part(const Op& op, const typename Op::Row& row, Form form,
                              const typename Op::Ending& ending, const Tile& tile, Team team,
                              int64_t row_index, int64_t first) {
  op.with_output_type([&](auto type) {
    using Out = decltype(type);
    constexpr int kWidth = kPack<Out> < Tile::kWidth ? kPack<Out> : Tile::kWidth;
    const auto run = row_run<Out>(op.problem, core::kOutput, row_index, first, tile.count);
    const auto results = [&](int j, auto width, bool aligned) {
      constexpr int kCount = decltype(width)::value;
      const auto inputs =
          generate<Op::kStreams>([&](int s) { return widen(tile.template read<kCount>(s, j, aligned)); });
      return narrow<Out>(generate<kCount>([&](int i) {
        return row.result(generate<Op::kStreams>([&](int s) { return inputs[s][i]; }), form, ending);
      }));
    };
    const auto cut = Cut<kWidth>::exact(run);
    tile.template with_alignment<kWidth>(cut.head, [&](auto aligned) {
      cut.template each_pack<2>(team,
                                [&](int j) { store(run.begin + j, results(j, Int<kWidth>{}, aligned)); });
    });
    cut.each_loose(team, [&](int j) { store(run.at(j), results(j, Int<1>{}, true)); });
  });
}

template <class Op, int Lanes>
__global__ void __launch_bounds__(tuning::kMostThreads, sizeof(typename Op::W) == 8 ? 3 : 4)
    staged_rows(const __grid_constant__ Op op, const StagedRows shape, const Pieces pieces) {
  using T = typename Op::Element;
  using State = typename Op::State;
  const Problem& problem = op.problem;
  const Team team{Lanes};
  const TeamPlace<Lanes> place(problem, shape, pieces);
  const typename Op::Row row(op, place.row);

  // Shared memory holds a barrier for the swap, one for each warp's copy, the states, and then the tiles.
  const ByteBarrier swapped{shared_memory<uint64_t>()};
  const ByteBarrier loaded{shared_memory<uint64_t>() + 1 + threadIdx.x / kWarp};
  State* const states = shared_memory<State>(shape.states_offset);
  char* const room = shared_memory(shape.tiles_offset + place.team * shape.team_bytes);

  const int blocks = pieces.phase == Phase::whole ? pieces.count : 1;
  if (blocks > 1) {
    if (threadIdx.x == 0) {
      swapped.set_up();
      swapped.expect(blocks * shape.parts * sizeof(State));
      swapped.seal();
    }
    cluster::arrive_started();
  }

  const int64_t first = (int64_t(place.piece) * shape.parts + place.part) * shape.part_length;
  const int count =
      place.present ? int(max(int64_t(0), min(problem.length - first, int64_t(shape.part_length)))) : 0;
  Part<T, Lanes, Op::kStreams> staged;
  staged.count = count;
  const Loader<WarpCrew> loader(shape.copy, loaded);
  unrolled<Op::kStreams>([&](int s) {
    const auto run = row_run<const T>(problem, Op::input(s), place.row, first, count);
    staged.lead[s] = run.lead();
    staged.first[s] = reinterpret_cast<T*>(room + s * shape.part_bytes) + run.lead();
    loader.add(run, staged.first[s], team, op.readable[s]);
  });
  typename Op::Ending ending{};
  if (pieces.phase == Phase::finish) ending = fetch_ending<Op>(pieces, place.row);
  loader.finish();
  const auto tile = [&] {
    if constexpr (Op::kGeneral) {
      return form_logits(row, staged, room + shape.part_bytes);
    } else {
      return staged;
    }
  }();
  using Tile = decltype(tile);
  tile.pad(typename Tile::Element(Op::padding()));

  if (pieces.phase != Phase::finish) {
    State total = row.reduce(tile, RowLanes<Lanes, Tile::kWidth>{})[0];
    if (blocks * shape.parts > 1) {
      swap_states<Lanes>(total, states, (blocks > 1 ? place.piece * shape.parts : 0) + place.part, blocks,
                         swapped);
      total = row.merge(team, blocks * shape.parts, [&](int i) { return states[i]; });
    }
    const bool leader = place.present && place.part == 0 && team.rank() == 0;
    if (pieces.phase == Phase::reduce) {
      if (leader) leave_state(pieces, place.row, place.piece, total);
      return;
    }
    op.with_form([&](auto form) { ending = row.finish(total, form, leader && place.piece == 0); });
  }
  if (problem.reduces()) return;
  op.with_form([&](auto form) { write_part(op, row, form, ending, tile, team, place.row, first); });
}

template <bool General, int Lanes>
void launch_as(const StagedRows& shape, const Launch& call) {
  with_operation<General>(call.problem, [&](const auto& op) {
    enqueue(staged_rows<std::decay_t<decltype(op)>, Lanes>, grid_of(call), call, op, shape, call.pieces);
  });
}

}  // namespace

void launch(const StagedRows& shape, const Launch& call) {
  if (!call.plan.general) return launch_as<false, kWarp>(shape, call);
  if (shape.lanes == kWarp) return launch_as<true, kWarp>(shape, call);
  launch_as<true, tuning::kSmallTeam>(shape, call);
}

const void* probe_kernel() {
  return reinterpret_cast<const void*>(staged_rows<Forward<float, false>, kWarp>);
}

}  // namespace softly::cuda
