// The elements of a row that one thread holds in its registers, and the steps by which any operation
// transforms them.
#pragma once

#include "core/row_options.hpp"
#include "cuda/rows/held.cuh"
#include "cuda/rows/operation.cuh"

namespace softly::cuda {

/// min(flag, 1). The compiler would make a test and a choice of it, which take one more instruction.
SOFTLY_DEVICE uint32_t one_if_any(uint32_t flag) {
  asm("min.u32 %0, %0, %1;" : "+r"(flag) : "r"(1U));
  return flag;
}

/// Which positions a thread has: `Width` adjacent ones from `first`, and as many again after each `step`. A
/// strategy derives from it, and adds how they are read and written:
///
///     fetch<E>(operand, wanted, fill)   a stream, as an array whose item i is slot i's widened element
///     fetch_option<E>(operand, wanted)  the same for any other operand, with 0 as the fill
///     fetch_flags(operand, wanted)      those of the wanted slots whose flag is true
///     put<Out>(held)                    writes the results
///     element<E>(operand, position)     one element of the input or the output
///     kFills                            whether a slot that is not wanted has the fill, or else anything
///     kFilled                           so many slots lie in the row in every lane
///     kStaged                           whether the streams are in shared memory, so that nothing waits for
///     them
template <class Op, int Width, int Slots, int Chunk, int Always>
struct Share {
  using Index = IndexOf<Op>;

  static constexpr int kWidth = Width;
  static constexpr int kSlots = Slots;
  static constexpr int kChunk = Chunk;
  static constexpr int kAlways = Always;
  static constexpr bool kAlongRow = true;
  /// Whether it pays to skip the packs that no lane of the warp needs.
  static constexpr bool kSkipsPacks = Width > 1 && Always == 1;

  /// The running sums are the first level of the tree of RowLanes::sum, so every layout gives the same bits.
  using Registers = Held<Op, RowLanes<Width>, Slots, Chunk, Always, (Slots > Width ? Slots / 2 : Slots)>;

  Team team;  // the lanes that reduce together
  Divisor step;
  int used;  // slots, in the lane that has most
  Index row;
  Index first;
  SlotSet slots;  // those that lie in the row
  bool leads;     // the team is the first of a row that exists

  /// The thread's share of the row ends `left` positions after its first.
  SOFTLY_DEVICE Share(Team team, Divisor step, int used, Index row, Index first, int left, bool leads)
      : team(team),
        step(step),
        used(used),
        row(row),
        first(first),
        slots(slots_within(max(left, 0))),
        leads(leads) {}

  [[nodiscard]] SOFTLY_DEVICE Registers registers() const { return {RowLanes<Width>(team), used}; }

  /// Whether this one thread writes what the row has one of.
  [[nodiscard]] SOFTLY_DEVICE bool owner() const { return leads && team.rank() == 0; }

  [[nodiscard]] SOFTLY_DEVICE Index position(int slot) const {
    return first + (slot / Width * step.value + slot % Width);
  }

  [[nodiscard]] SOFTLY_DEVICE SlotSet slots_before(Index position) const {
    return slots_within(int(min(max(position - first, Index{0}), Index{reach()})));
  }

  /// The slot that has a position, if any has.
  [[nodiscard]] SOFTLY_DEVICE SlotSet slot_at(PositionOf<Op> position) const {
    const int distance = int(min(position - first, PositionOf<Op>(reach())));
    const int packs = step.divide(distance);
    const int rest = distance - packs * step.value;
    return rest < Width ? __funnelshift_lc(0, 1, packs * Width + rest) & slots : 0;
  }

  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    each_used_chunk<Slots, Chunk, Always>(
        used, [&](int first) { unrolled<Chunk>([&](int i) { body(first + i); }); });
  }

  /// Those for which `flag(slot)` is not 0.
  template <class Flag>
  [[nodiscard]] SOFTLY_DEVICE SlotSet slots_where(Flag flag) const {
    SlotSet set = 0;
    each([&](int i) { set += one_if_any(flag(i)) << i; });
    return set;
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE int reach() const { return Slots / Width * step.value; }

  [[nodiscard]] SOFTLY_DEVICE SlotSet slots_within(int distance) const {
    if constexpr (Width == 1) return first_slots(step.divide(distance + step.value - 1));
    const int packs = step.divide(distance);
    return first_slots(packs * Width + min(distance - packs * step.value, Width));
  }
};

/// A share of single elements. Only the general reader takes more than 16 slots for a row that fills no more
/// than half.
template <class Op, int Slots>
using ElementShare = Share<Op, 1, Slots, (Slots > 8 ? 4 : 2),
                           (Slots > 16 && Op::kReader != Reader::general ? Slots / 2 + 1 : 1)>;

/// The merge of a row that one team has whole.
struct NoMerge {};

/// Runs an operation on a thread's share. `merge(row, state)` turns the team's state into the whole row's, or
/// returns false if this launch ends with it.
template <class Op, class Share, class Merge, class... Known>
SOFTLY_DEVICE void transform_share(const Op& op, const Share& share, const Merge& merge,
                                   Known... known_form) {
  typename Op::Row row(op, share.row);
  auto held = row.take(share);
  if constexpr (std::is_same_v<Merge, NoMerge>) {
    const auto run = [&](auto form) {
      row.conclude(share, held, form, row.reduce_held(held, form), nullptr);
    };
    if constexpr (sizeof...(Known) > 0) {
      run(known_form...);
    } else {
      op.with_form(run);
    }
  } else {
    typename Op::State own;
    op.with_form([&](auto form) { own = row.reduce_held(held, form); });
    typename Op::State total = own;
    if (merge.needed() && !merge(row, total)) return;
    op.with_form([&](auto form) { row.conclude(share, held, form, total, merge.needed() ? &own : nullptr); });
  }
  if (!op.reduces) row.put(share, held);
}

#if __CUDA_ARCH__ == 750
constexpr int kResidentThreads = 1024;
#else
constexpr int kResidentThreads = 1536;
#endif

/// Launch bounds that cap a thread's registers just above what its share needs. They are the threads in a
/// block, and the blocks that a multiprocessor must fit.
template <class Op, int Width, int Slots>
struct Bounds {
  // Packs of 16-bit elements stay packed until they are needed.
  static constexpr int kWords = Slots * int(sizeof(typename Op::W)) / 4;
  static constexpr int kNeeded =
      (Op::kReader == Reader::general || sizeof(typename Op::W) == 8 ? 64 : 32) + kWords * Op::kStreams +
      (Op::kStreams > 1 && Width > 1 ? 0 : Op::kArrays - Op::kStreams) * (Width == 8 ? kWords / 2 : kWords);
  static constexpr int kResident = kNeeded <= 40   ? 1536
                                   : kNeeded <= 48 ? 1280
                                   : kNeeded <= 64 ? 1024
                                   : kNeeded <= 80 ? 768
                                   : kNeeded <= 96 ? 640
                                                   : 512;
  static constexpr int kThreads = kResident <= 1024 ? kResident : 256;
  static constexpr int kBlocks = (kResident < kResidentThreads ? kResident : kResidentThreads) / kThreads;
};

}  // namespace softly::cuda
