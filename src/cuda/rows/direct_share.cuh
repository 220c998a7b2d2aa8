// A share that goes straight from global memory to registers, and back.
#pragma once

#include "cuda/rows/range.cuh"
#include "cuda/rows/share.cuh"

namespace softly::cuda {

/// Loads one or two bytes of global memory into a whole register. The compiler would otherwise pair such
/// loads up, and so wait for each.
template <int Bytes>
SOFTLY_DEVICE uint32_t load_narrow(const void* address) {
  uint32_t word;
  if constexpr (Bytes == 1) {  // NOLINT(bugprone-branch-clone): the instructions differ
    asm volatile("ld.global.u8 %0, [%1];" : "=r"(word) : "l"(address));
  } else {
    asm volatile("ld.global.u16 %0, [%1];" : "=r"(word) : "l"(address));
  }
  return word;
}

/// Elements as they were loaded, `kUnit` at a time. Each is widened when it is used, so all the loads are
/// under way before the first is needed.
template <class E, int Width, int Slots>
struct Fetched {
  static constexpr int kUnit = Width < kPack<E> ? Width : kPack<E>;
  static constexpr bool kNarrow = kUnit * sizeof(E) < 4;
  static constexpr int kStored = kNarrow ? 2 : kUnit;

  Values<Pack<E, kStored>, Slots / kUnit> units;

  SOFTLY_DEVICE auto operator[](int slot) const { return widen(units[slot / kUnit])[slot % kUnit]; }
};

/// Four flags of a byte each, as the top four bits of a word. The first step gives each byte its top bit if
/// it has any.
SOFTLY_DEVICE uint32_t gather_flags(uint32_t bytes) {
  constexpr uint32_t kLow = 0x7f7f7f7f;
  return ((((bytes & kLow) + kLow) | bytes) & ~kLow) * 0x00204081;
}

/// An element as an E. Only a bias may have another type than is asked for, which is then the working type W.
template <class E, class W>
SOFTLY_DEVICE E read_as(const core::Array& array, int64_t offset) {
  if constexpr (std::is_same_v<E, W>) {
    const double value = core::read_real(array, offset);
    return isfinite(value) ? saturate<E>(value) : E(value);
  } else {
    return static_cast<const E*>(array.data)[offset];
  }
}

/// Packs are adjacent and aligned. Single elements have any stride, and with the general reader may be
/// `scattered`. `Streamed` marks the streams as passing once, or they would push a broadcast bias or `where`
/// out of the L2 cache. That suits only teams whose every access takes whole lines.
template <class Op, class Base, bool Streamed = false>
struct DirectShare : Base {
  using Base::kChunk;
  using Base::kSlots;
  using Base::kWidth;

  static constexpr bool kFills = true;
  static constexpr int kFilled = 0;
  static constexpr bool kStaged = false;

  const decltype(Op::problem)& problem;
  bool scattered;

  SOFTLY_DEVICE DirectShare(const Base& base, const Op& op, bool scattered)
      : Base(base),
        problem(op.problem),
        scattered(kWidth == 1 && Op::kReader == Reader::general && scattered) {}

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE Fetched<E, kWidth, kSlots> fetch(Operand operand, SlotSet wanted,
                                                               E fill) const {
    using Result = Fetched<E, kWidth, kSlots>;
    constexpr int kUnit = Result::kUnit;
    const auto filled = repeat<Result::kStored>(fill);
    Result fetched;
    if (scattered) {
      Result gathered;
      each_scattered(operand, [&](int slot, int64_t offset) {
        gathered.units[slot] =
            has(wanted, slot)
                ? repeat<Result::kStored>(read_as<E, typename Op::W>(problem.array[operand], offset))
                : filled;
      });
      return gathered;
    }
    each_address<const E, kUnit>(operand, wanted, [&](int slot, const E* address, bool is_wanted) {
      auto& unit = fetched.units[slot / kUnit] = filled;
      if (!is_wanted) return;
      if constexpr (Result::kNarrow) {
        unit.word[0] = load_narrow<2>(address);
      } else if constexpr (Streamed && kUnit == kPack<E>) {
        unit = operand <= core::kUpstream ? load_once(address) : load<kUnit>(address);
      } else {
        unit = load<kUnit>(address);
      }
    });
    return fetched;
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE auto fetch_option(Operand operand, SlotSet wanted) const {
    return fetch<E>(operand, wanted, E(0.F));
  }

  [[nodiscard]] SOFTLY_DEVICE SlotSet fetch_flags(Operand operand, SlotSet wanted) const {
    SlotSet flags = 0;
    if (scattered) {
      each_scattered(operand, [&](int slot, int64_t offset) {
        if (has(wanted, slot) && read_as<uint8_t, typename Op::W>(problem.array[operand], offset) != 0)
          flags |= 1U << slot;
      });
      return flags;
    }
    constexpr int kWords = (kWidth + 3) / 4;
    Values<Pack<uint32_t, kWords>, kSlots / kWidth> words;
    each_address<const uint8_t, kWidth>(operand, wanted,
                                        [&](int slot, const uint8_t* address, bool is_wanted) {
                                          auto& unit = words[slot / kWidth] = {};
                                          if (!is_wanted) return;
                                          if constexpr (kWidth >= 4) {
                                            unit = load<kWords>(reinterpret_cast<const uint32_t*>(address));
                                          } else {
                                            unit.word[0] = load_narrow<kWidth>(address);
                                          }
                                        });
    if constexpr (kWidth >= 4) {
      unrolled<kSlots / 4>([&](int i) {
        const int slot = kSlots - 4 - 4 * i;
        flags = __funnelshift_l(gather_flags(words[slot / kWidth][slot % kWidth / 4]), flags, 4);
      });
    } else {
      flags = this->slots_where(
          [&](int i) { return words[i / kWidth][0] & (kWidth == 1 ? ~0U : 0xffU << i % kWidth * 8); });
    }
    return flags & wanted;
  }

  template <class Out, class Held>
  SOFTLY_DEVICE void put(const Held& held) const {
    if (scattered) {
      Values<typename Op::W, kSlots> results;
      held.each([&](int i) { results[i] = held.values[0][i]; });
      return each_scattered(core::kOutput, [&](int slot, int64_t offset) {
        if (has(this->slots, slot))
          static_cast<Out*>(problem.array[core::kOutput].data)[offset] = Out(results[slot]);
      });
    }
    each_address<Out, kWidth>(core::kOutput, this->slots, [&](int slot, Out* address, bool is_wanted) {
      const auto pack = narrow<Out>(generate<kWidth>([&](int i) { return held.values[0][slot + i]; }));
      if (is_wanted) Streamed ? store_once(address, pack) : store(address, pack);
    });
  }

  /// The input's element at one of the share's positions, and the output's.
  template <class E>
  [[nodiscard]] SOFTLY_DEVICE E& element(Operand operand, typename Base::Index position) const {
    E* const start = row_start<E>(problem, operand, this->row);
    if constexpr (Op::kReader == Reader::general) {
      return start[problem.element_offset(operand, position)];
    } else {
      return start[kWidth > 1 ? position : add_product(0, position, int(problem.dims[0].stride[operand]))];
    }
  }

 private:
  /// Calls `body(slot, address, whether it is wanted)` for each `Unit` slots.
  template <class E, int Unit, class Body>
  SOFTLY_DEVICE void each_address(Operand operand, SlotSet wanted, Body body) const {
    const int stride = kWidth > 1 ? 1 : int(problem.dims[0].stride[operand]);
    E* const start = row_start<E>(problem, operand, this->row) + int64_t{this->first} * stride;
    if constexpr (kWidth > 1) {
      unrolled<kSlots / Unit>([&](int k) {
        const int slot = k * Unit;
        body(slot, start + this->step.value * (slot / kWidth) + slot % kWidth, has(wanted, slot, Unit));
      });
    } else {
      const int64_t step = int64_t{stride} * this->step.value * int(sizeof(E));
      auto next = reinterpret_cast<int64_t>(start);
      const auto visit = [&](int slot, bool is_wanted) {
        E* const address = reinterpret_cast<E*>(next);
        __builtin_assume(__isGlobal(address));
        body(slot, address, is_wanted);
        next = opaque(next + step);  // or each address would take five instructions
      };
      // Most slots are wanted, so they are tested eight at a time.
      constexpr int kGroup = kSlots < 8 ? kSlots : 8;
      each_used_chunk<kSlots, kGroup, Base::kAlways>(this->used, [&](int first) {
        if (!has(~wanted, first, kGroup)) return unrolled<kGroup>([&](int i) { visit(first + i, true); });
        unrolled<kGroup / kChunk>([&](int k) {
          const int slot = first + k * kChunk;
          if (k == 0 || slot < Base::kAlways || slot < this->used)
            unrolled<kChunk>([&](int i) { visit(slot + i, has(wanted, slot + i)); });
        });
      });
    }
  }

  /// Calls `body(slot, offset)` for each slot, whatever the operand's axes and strides. It is seldom needed,
  /// so it is not unrolled, and what it indexes lies in local memory.
  template <class Body>
  SOFTLY_DEVICE void each_scattered(Operand operand, Body body) const {
    const int64_t start = problem.row_offset(operand, this->row);
#pragma unroll 1
    for (int slot = 0; slot < kSlots; ++slot)
      body(slot, start + problem.element_offset(operand, this->position(slot)));
  }
};

}  // namespace softly::cuda
