// Some of a row that lies in the registers of a few lanes, where an operation transforms it in place.
#pragma once

#include "cuda/rows/lanes.cuh"

namespace softly::cuda {

/// Calls `body(i)` with the first slot of each chunk that starts below `used`, or below `Always`.
template <int Slots, int Chunk, int Always, class Body>
SOFTLY_DEVICE void each_used_chunk(int used, Body body) {
#pragma unroll
  for (int i = 0; i < Slots; i += Chunk) {
    if (i >= Always && i >= used) break;
    body(i);
  }
}

/// A set of a thread's slots, with a bit for each.
using SlotSet = uint32_t;

SOFTLY_DEVICE SlotSet first_slots(int count) { return __funnelshift_lc(~0U, 0, count); }

/// Whether the set has any of the `count` slots from `first`.
SOFTLY_DEVICE bool has(SlotSet set, int first, int count = 1) {
  return (set & ((1U << count) - 1) << first) != 0;
}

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

  template <class Body>
  SOFTLY_DEVICE void each_chunk(Body body) const {
    each_used_chunk<Slots, Chunk, Always>(used, body);
  }

  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    each_chunk([&](int first) { unrolled<Chunk>([&](int i) { body(first + i); }); });
  }

  /// The first stream's, over the whole row.
  [[nodiscard]] SOFTLY_DEVICE W max() {
    W top = -kInfinity<W>;
    each([&](int i) { top = larger(top, values[0][i]); });
    return lanes.max(Values<W, 1>{top})[0];
  }

  /// The sum of the lanes' counts.
  [[nodiscard]] SOFTLY_DEVICE W total(W count) { return lanes.sum(Values<W, 1>{count})[0]; }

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

  /// The first stream's chunk that starts at slot `first`.
  [[nodiscard]] SOFTLY_DEVICE Values<W, Chunk> chunk(int first) const {
    return generate<Chunk>([&](int i) { return values[0][first + i]; });
  }

  /// Puts `value` in some slots of a stream, of which none is below `From`.
  template <int From = 0>
  SOFTLY_DEVICE void fill(SlotSet slots, W value, int stream = 0) {
    slots = opaque(slots);  // or the compiler tests each slot in each of the sets that this one came from
    each([&](int i) {
      if (i >= From && has(slots, i)) values[stream][i] = value;
    });
  }

  /// The first stream's value in a set of one slot, or -inf for an empty set.
  [[nodiscard]] SOFTLY_DEVICE W pick(SlotSet slot) const {
    W value = -kInfinity<W>;
    slot = opaque(slot);
    each([&](int i) {
      if (has(slot, i)) value = values[0][i];
    });
    return value;
  }

  /// After Row::reduce_held(), replaces the first stream with the results.
  template <class Form, class Ending>
  SOFTLY_DEVICE void complete(const typename Op::Row& row, Form form, const Ending& ending) {
    each([&](int i) { values[0][i] = row.complete(slot(i), form, ending); });
  }

  /// Reduces the row, and replaces the first stream with the results.
  template <class Form>
  SOFTLY_DEVICE void transform(const typename Op::Row& row, Form form, bool owner) {
    complete(row, form, row.finish(row.reduce_held(*this, form), form, owner));
  }
};

}  // namespace softly::cuda
