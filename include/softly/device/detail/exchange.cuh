// Reductions across the warps of a Group, through shared memory and a named barrier.
#pragma once

#include <softly/device/detail/warp.cuh>

namespace softly::detail::device {

/// Each step has its own slots in shared memory, and one barrier. An operation takes the steps in order, from
/// kMaxima to kSums or kTokens, and may then repeat the last two. So another step's barrier always lies
/// between reading a step's slots and writing them again, and no sequence of operations can race.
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

  /// Writes this warp's value for each row. Afterwards it may read those of all the warps.
  template <class V, int Rows>
  SOFTLY_DEVICE void publish(Step step, const Values<V, Rows>& own) const {
    if (lane() == 0) unrolled<Rows>([&](int row) { slots_of<V>(step, row)[warp()] = own[row]; });
    sync();  // no warp may read a slot before it is written
  }

  /// Combines pick(warp, value) over the published values. `across(value)` combines over a warp's lanes, and
  /// `nothing` is the identity of both.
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
