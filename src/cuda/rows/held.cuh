// A short row that lies in the registers of a few lanes, where an operation transforms it in place.
#pragma once

#include "cuda/rows/lanes.cuh"

namespace softly::cuda {

/// Each lane has `Slots` registers for each stream. Slots that the row does not fill hold padding, or are
/// skipped in chunks of `Chunk`; the first `Always` are never skipped. Slot i adds to running sum i % `Sums`.
template <class Op, class Lanes, int Slots, int Chunk, int Always, int Sums>
struct Held {
  using W = typename Op::W;
  static constexpr int kChunk = Chunk;

  Lanes lanes;
  int used;  // slots, in the lane that holds most; the same in the whole warp
  Values<Values<W, Slots>, Op::kStreams> values;

  SOFTLY_DEVICE Held(Lanes lanes, int used) : lanes(lanes), used(used) {}

  /// Calls `body(i)` with the first slot of each chunk that is not skipped.
  template <class Body>
  SOFTLY_DEVICE void each_chunk(Body body) const {
#pragma unroll
    for (int i = 0; i < Slots; i += Chunk) {
      if (i >= Always && i >= used) break;
      body(i);
    }
  }

  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    each_chunk([&](int first) { unrolled<Chunk>([&](int i) { body(first + i); }); });
  }

  /// Calls `add(i, running_sum)` for each slot, and gives the sum over the whole row.
  template <class Add>
  SOFTLY_DEVICE W sum(Add add) {
    auto sums = generate<Sums>([](int) { return W(-0.0); });  // -0 + x is x, so the first addition is free
    each([&](int i) { add(i, sums[i % Sums]); });
    return lanes.sum(sums)[0];
  }

  [[nodiscard]] SOFTLY_DEVICE Values<W, Op::kStreams> slot(int i) const {
    return generate<Op::kStreams>([&](int s) { return values[s][i]; });
  }

  /// After Row::reduce_held(), replaces the first stream with the results.
  template <class Form>
  SOFTLY_DEVICE void complete(const typename Op::Row& row, Form form, const typename Op::Ending& ending) {
    each([&](int i) { values[0][i] = row.complete(slot(i), form, ending); });
  }

  /// Reduces the row, and replaces the first stream with the results.
  template <class Form>
  SOFTLY_DEVICE void transform(const typename Op::Row& row, Form form, bool owner) {
    complete(row, form, row.finish(row.reduce_held(*this, form), form, owner));
  }

  /// The results in the chunk that starts at slot `first`.
  template <class Out>
  [[nodiscard]] SOFTLY_DEVICE Pack<Out, Chunk> results(int first) const {
    return narrow<Out>(generate<Chunk>([&](int i) { return values[0][first + i]; }));
  }
};

/// A row in the layout that RowLanes::sum describes. The running sums are the first level of its tree, so
/// every layout gives the same bits. The planner picks the smallest layout that fits, so the row fills more
/// than half of the slots.
template <class Op, int Lanes, int Width, int Slots, int Chunk>
using HeldRow =
    Held<Op, RowLanes<Lanes, Width>, Slots, Chunk, Slots / 2 + 1, (Slots > Width ? Slots / 2 : Slots)>;

/// A column, with the same order of additions. Its lanes take single elements in turn, in up to 32 slots.
template <class Op, class Lanes, int Slots, int Chunk = Slots>
using HeldColumn = Held<Op, Lanes, Slots, Chunk, Chunk,
                        (Slots > 16  ? 16
                         : Slots > 8 ? 8
                         : Slots > 4 ? 4
                                     : 2)>;

}  // namespace softly::cuda
