// The kernel for long 16-bit rows with a bias or `where`. Staging their logits in shared memory takes so many
// instructions that memory would idle. So when everything comes in aligned packs, each warp keeps its part in
// registers instead. The parts and the order of additions are those of the staged rows, and so are the bits.
#include "cuda/rows/part_place.cuh"
#include "cuda/rows/tuning.hpp"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

constexpr int kPacks = HeldRows::kPacks;
constexpr int kPackLength = 8;
constexpr int kTurn = kPackLength * kWarp;  // from one of a lane's packs to its next

/// A lane's logits. Packs that a shorter part does not reach are skipped, or hold padding.
struct HeldPart {
  using Element = float;
  static constexpr int kWidth = kPackLength;

  int count;
  Values<Values<float, kWidth>, kPacks> logits;

  template <class Body>
  SOFTLY_DEVICE void each_turn(Body body) const {
#pragma unroll
    for (int turn = 0; turn < kPacks; ++turn) {
      if (turn * kTurn >= count) break;
      body(turn);
    }
  }

  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    each_turn([&](int turn) { body(Values<Pack<float, kWidth>, 1>{narrow<float>(logits[turn])}); });
  }
};

/// `Bias` is the bias's type, or void.
template <class Op, class Bias>
__global__ void __launch_bounds__(tuning::kMostThreads, 2)
    held_rows(const __grid_constant__ Op op, const HeldRows shape, const Pieces pieces) {
  using T = typename Op::Element;
  using Added = std::conditional_t<std::is_void_v<Bias>, T, Bias>;
  const core::RowProblem& problem = op.problem;
  const PartPlace<Op, kWarp> place(op, shape.staged, pieces);
  const typename Op::Row row(op, place.row);
  const int64_t first = place.first + ThisWarp::rank() * kPackLength;
  const auto mine = [&](int turn) { return turn * kTurn < place.count - ThisWarp::rank() * kPackLength; };

  // x comes from DRAM, so all of its loads start first. They are streaming loads, which leave the L2 cache to
  // a broadcast bias or `where`. The options' loads follow in batches.
  const T* const input = row_start<const T>(problem, core::kInput, place.row) + first;
  auto packs = generate<kPacks>([](int) { return repeat<kPackLength>(T(Op::padding())); });
  unrolled<kPacks>([&](int turn) {
    if (mine(turn)) packs[turn] = load_once(input + turn * kTurn);
  });

  // A bias takes so many registers that too few warps are left to keep memory busy. So each lane prefetches a
  // line of a later row into the L2 cache.
  const int line = ThisWarp::rank() * (HeldRows::kPartLength / kWarp);
  if (!std::is_void_v<Bias> && place.row + shape.rows_ahead < problem.rows && line < place.count)
    prefetch(row_start<const T>(problem, core::kInput, place.row + shape.rows_ahead) + place.first + line);

  constexpr int kBatch = sizeof(Added) == 2 ? kPacks : kPacks / 2;
  const Line<Added> bias(problem, core::kBias, place.row, first);
  const Line<uint8_t> where(problem, core::kWhere, place.row, first);
  HeldPart part;
  part.count = place.count;
  with_flag(std::is_void_v<Bias> || row.options.masked(), [&](auto masked) {
    unrolled<kPacks / kBatch>([&](int batch) {
      Values<Pack<Added, kPackLength>, kBatch> added{};
      Values<Flags<kPackLength>, kBatch> kept{};
      unrolled<kBatch>([&](int b) {
        const int turn = batch * kBatch + b;
        if (!std::is_void_v<Bias> && mine(turn))
          added[b] = bias.template read<kPackLength>(turn * kTurn, true);
        if (masked && mine(turn)) kept[b] = where.read_flags<kPackLength>(turn * kTurn, true);
      });
      unrolled<kBatch>([&](int b) {
        const int turn = batch * kBatch + b;
        const ElementOptions<float, kPackLength> elements{widen(added[b]), kept[b], masked};
        if constexpr (std::is_void_v<Bias>) {
          part.logits[turn] = widen(elements.select(packs[turn], Op::padding()));
        } else {
          part.logits[turn] =
              row.apply_options(Values<Values<float, kPackLength>, 1>{widen(packs[turn])}, elements)[0];
        }
      });
    });
  });

  const auto total = place.merge(row, row.reduce(part, RowLanes<kWarp, kPackLength>{})[0]);
  op.with_form([&](auto form) {
    const auto ending = row.finish(total, form, place.leads() && place.piece == 0);
    if (op.reduces) return;
    op.with_output_type([&](auto type) {
      auto* const output = row_start<decltype(type)>(problem, core::kOutput, place.row) + first;
      part.each_turn([&](int turn) {
        const auto results =
            generate<kPackLength>([&](int i) { return row.result({part.logits[turn][i]}, form, ending); });
        if (mine(turn)) store_once(output + turn * kTurn, narrow<decltype(type)>(results));
      });
    });
  });
}

}  // namespace

void launch(const HeldRows& shape, const Launch& call) {
  with_operation<Reader::masked>(call.problem, [&](const auto& op) {
    using Op = std::decay_t<decltype(op)>;
    if constexpr (sizeof(typename Op::Element) == 2) {
      const Dtype bias = call.problem.array[core::kBias].dtype;
      const auto kernel = bias == core::kAbsent ? held_rows<Op, void>
                          : bias == Dtype::f32  ? held_rows<Op, float>
                                                : held_rows<Op, typename Op::Element>;
      enqueue(kernel, grid_of(call), call, op, shape, call.pieces);
    }
  });
}

}  // namespace softly::cuda
