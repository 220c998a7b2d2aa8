// How the warps of a group share what each has found, on a named barrier.
#pragma once

#include <softly/device/detail/warp.cuh>

namespace softly::detail::device {

/// An operation goes through these in order, from the first to the second or third, with a barrier for each,
/// and may then repeat the last two.
/// So between a step's reading and its next writing lies another step's barrier, whatever the operations are.
enum Step : uint8_t { kMaxima, kSums, kTokens };

template <int Warps, int Rows>
struct alignas(16) Slots {
  unsigned char bytes[kTokens + 1][Rows * Warps * 16];
};

/// A lone warp needs none.
template <int Rows>
struct Slots<1, Rows> {};

template <int Warps, int MostRows>
struct Exchange {
  static constexpr int kWarps = Warps;
  static constexpr int kThreads = Warps * kWarpSize;

  Slots<Warps, MostRows>* slots;
  int rank;
  int barrier;

  [[nodiscard]] SOFTLY_DEVICE int lane() const { return int(unsigned(rank) % kWarpSize); }
  [[nodiscard]] SOFTLY_DEVICE int warp() const { return int(unsigned(rank) / kWarpSize); }

  /// A row's slot for each warp.
  template <class V>
  [[nodiscard]] SOFTLY_DEVICE V* slots_of(Step step, int row) const {
    return reinterpret_cast<V*>(slots->bytes[step] + row * Warps * 16);
  }

  SOFTLY_DEVICE void sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
  }

  /// Every warp has a value for each row, and afterwards may read those of all.
  template <class V, int Rows>
  SOFTLY_DEVICE void publish(Step step, const Values<V, Rows>& own) const {
    if (lane() == 0) unrolled<Rows>([&](int row) { slots_of<V>(step, row)[warp()] = own[row]; });
    sync();
  }

  /// Combines pick(warp, value) of what was published. `across(value)` does the same over the lanes.
  template <class V, class Pick, class Combine, class Across>
  [[nodiscard]] SOFTLY_DEVICE V collect(Step step, int row, V nothing, Pick pick, Combine combine,
                                        Across across) const {
    const V* const values = slots_of<V>(step, row);
    if constexpr (Warps <= 8) {  // so few are quicker for each thread to read
      return fold<1>(generate<Warps>([&](int i) { return pick(i, values[i]); }), combine)[0];
    } else {
      return across(lane() < Warps ? pick(lane(), values[lane()]) : nothing);
    }
  }

  /// Combines all threads' values for each row.
  template <class V, int Rows, class Combine, class Across>
  [[nodiscard]] SOFTLY_DEVICE Values<V, Rows> reduce(Step step, Values<V, Rows> values, V nothing,
                                                     Combine combine, Across across) const {
    unrolled<Rows>([&](int row) { values[row] = across(values[row]); });
    if constexpr (Warps > 1) {
      publish(step, values);
      unrolled<Rows>([&](int row) {
        values[row] = collect(step, row, nothing, [](int, V value) { return value; }, combine, across);
      });
    }
    return values;
  }
};

}  // namespace softly::detail::device
