// Presents a few turns of a thread's packs of columns as a Share, so that an operation applies its options to
// them as it does to a row in registers. The slots then belong to different rows, so the options must be the
// same for all rows, but for their arrays.
#pragma once

#include "cuda/rows/column_packs.cuh"

namespace softly::cuda {

/// Slot i is column i % kWidth in turn `first_turn` + i / kWidth.
template <class Op>
struct ColumnShare {
  static constexpr int kWidth = ColumnPacks<Op>::kWidth;
  static constexpr int kTurns = kWidth == 8 ? 2 : 4;
  static constexpr int kSlots = kTurns * kWidth;
  static constexpr bool kAlongRow = false;
  static constexpr bool kSkipsPacks = false;
  static constexpr bool kFills = true;
  static constexpr int kFilled = 0;
  static constexpr int used = kSlots;

  const ColumnPacks<Op>& own;
  int first_turn;
  SlotSet slots;
  SlotSet flags;

  /// Elements as they were loaded.
  template <class E>
  struct Elements {
    Values<Pack<E, kWidth>, kTurns> packs;

    SOFTLY_DEVICE auto operator[](int slot) const { return widen(packs[slot / kWidth])[slot % kWidth]; }
  };

  [[nodiscard]] SOFTLY_DEVICE auto registers() const {
    return Held<Op, RowLanes<kWidth>, kSlots, kWidth, kSlots, kSlots>(RowLanes<kWidth>(Team{1}), kSlots);
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE Elements<E> fetch(Operand operand, SlotSet /*wanted*/, E fill) const {
    return read(fill, [&](int turn) { return own.packs(turn)[operand == core::kInput ? 0 : 1]; });
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE Elements<E> fetch_option(Operand operand, SlotSet /*wanted*/) const {
    const auto option = own.template of<E>(operand);
    // Each layout has its own loads, so that all of them are under way before the first is waited for.
    if (option.is_aligned()) return read(E(0.F), [&](int turn) { return load<kWidth>(option.at(turn)); });
    if (option.layout() == PackLayout::broadcast)
      return read(E(0.F), [&](int turn) { return repeat<kWidth>(*option.at(turn)); });
    Elements<E> elements;
#pragma unroll 1
    for (int k = 0; k < kTurns; ++k)
      elements.packs[k] = has_turn(k) ? option.read(first_turn + k) : repeat<kWidth>(E(0.F));
    return elements;
  }

  [[nodiscard]] SOFTLY_DEVICE SlotSet fetch_flags(Operand /*operand*/, SlotSet wanted) const {
    return flags & wanted;
  }

  template <class Out, class Held>
  SOFTLY_DEVICE void put(const Held& held) const {
    const auto output = own.template of<Out>(core::kOutput);
    const auto results = generate<kTurns>([&](int k) { return narrow<Out>(held.chunk(k * kWidth)); });
    if (output.is_aligned()) {
      return unrolled<kTurns>([&](int k) {
        if (has_turn(k)) store(output.at(first_turn + k), results[k]);
      });
    }
    const auto waiting = generate<kTurns>([&](int k) { return results[k]; });
#pragma unroll 1
    for (int k = 0; k < kTurns && has_turn(k); ++k) output.write(first_turn + k, waiting[k]);
  }

  [[nodiscard]] SOFTLY_DEVICE bool has_turn(int k) const { return k == 0 || first_turn + k < own.turns; }

 private:
  template <class E, class Read>
  [[nodiscard]] SOFTLY_DEVICE Elements<E> read(E fill, Read pack_of) const {
    return {generate<kTurns>(
        [&](int k) { return has_turn(k) ? pack_of(first_turn + k) : repeat<kWidth>(fill); })};
  }
};

/// A thread's packs after the options, in the working type. Each pass applies them anew, but `where` is read
/// only once, and kept as a bit for each element.
template <class Op>
class TakenColumns {
  using Share = ColumnShare<Op>;
  using Flags =
      std::conditional_t<Share::kWidth * tuning::kColumnTurns / Op::kStreams <= 64, uint64_t, __uint128_t>;

 public:
  using Element = typename Op::W;
  static constexpr int kWidth = Share::kWidth;

  SOFTLY_DEVICE explicit TakenColumns(const ColumnPacks<Op>& own) : own_(own) {
    if (own.op.problem.has(core::kWhere)) read_flags();
  }

  /// Calls `body(row, share, held)` with what a row has taken of each share.
  template <class Body>
  SOFTLY_DEVICE void each_share(Body body) const {
    Flags flags = flags_;
#pragma unroll 1
    for (int turn = 0; turn < own_.turns; turn += Share::kTurns, flags >>= Share::kSlots) {
      const Share share{own_, turn, first_slots(min(own_.turns - turn, Share::kTurns) * kWidth),
                        SlotSet(flags)};
      typename Op::Row row(own_.op, own_.row);
      auto held = row.take(share);
      body(row, share, held);
    }
  }

  /// As ColumnPacks::each(). Turns past the last hold the padding.
  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    each_share([&](const auto& /*row*/, const Share& /*share*/, const auto& held) {
      unrolled<Share::kTurns>([&](int k) {
        body(generate<Op::kStreams>(
            [&](int s) { return gather<kWidth>([&](int i) { return held.values[s][k * kWidth + i]; }); }));
      });
    });
  }

 private:
  /// The last turns come first, several at a time.
  SOFTLY_DEVICE void read_flags() {
    const auto where = own_.template of<uint8_t>(core::kWhere);
    const auto read_all = [&](auto batch, auto load, auto bits_of) {
#pragma unroll 1
      for (int end = own_.turns; end > 0; end -= value_of(batch)) {
        const auto loaded =
            generate<decltype(batch)::value>([&](int k) { return load(max(end - 1 - k, 0)); });
        unrolled<decltype(batch)::value>([&](int k) {
          if (k < end) flags_ = flags_ << kWidth | bits_of(loaded[k]);
        });
      }
    };
    if (where.layout() == PackLayout::broadcast) {
      return read_all(
          Int<8>{}, [&](int turn) { return load_narrow<1>(where.at(turn)); },
          [](uint32_t flag) { return flag != 0 ? first_slots(kWidth) : 0; });
    }
    if constexpr (kWidth >= 4) {
      if (where.is_aligned()) {
        return read_all(
            Int<8>{},
            [&](int turn) { return load<kWidth / 4>(reinterpret_cast<const uint32_t*>(where.at(turn))); },
            [](const auto& words) {
              SlotSet bits = 0;
              unrolled<kWidth / 4>(
                  [&](int i) { bits = __funnelshift_l(gather_flags(words[kWidth / 4 - 1 - i]), bits, 4); });
              return bits;
            });
      }
    }
    read_all(
        Int<(kWidth == 2 ? 4 : 1)>{}, [&](int turn) { return where.read(turn); },
        [](const auto& flags) {
          SlotSet bits = 0;
          unrolled<kWidth>([&](int i) { bits |= one_if_any(flags[i]) << i; });
          return bits;
        });
  }

  const ColumnPacks<Op>& own_;
  Flags flags_ = 0;
};

}  // namespace softly::cuda
