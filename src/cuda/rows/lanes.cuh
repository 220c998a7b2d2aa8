// The maximum and the sum of a row that several lanes of a warp share, by shuffles. All 32 lanes call each
// function together, and each gets its own row's result.
#pragma once

#include <softly/detail/host_device.hpp>
#include <softly/device/detail/math.cuh>
#include <softly/device/detail/warp.cuh>

#include "cuda/runtime/limits.hpp"

namespace softly::cuda {

// The kernels are built from the same blocks as the public device API.
using namespace detail::device;
static_assert(kWarp == kWarpSize);

/// The exponent of a power of two.
SOFTLY_DEVICE int log2_of(int power) { return __ffs(power) - 1; }

/// The same value, which the compiler cannot know to be the same. It then works out again what follows from
/// it, rather than keep that in registers.
template <class V>
SOFTLY_DEVICE V opaque(V value) {
  if constexpr (sizeof(V) == 4) {
    auto bits = bit_cast<uint32_t>(value);
    asm volatile("" : "+r"(bits));
    return bit_cast<V>(bits);
  } else {
    auto bits = bit_cast<uint64_t>(value);
    asm volatile("" : "+l"(bits));
    return bit_cast<V>(bits);
  }
}

/// sum + a * b, in one instruction. The compiler may otherwise widen the factors first, and take five.
SOFTLY_DEVICE int64_t add_product(int64_t sum, int a, int b) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(sum) : "r"(a), "r"(b));
  return sum;
}

template <class W>
constexpr W kLeastNormal = W(sizeof(W) == 4 ? FLT_MIN : DBL_MIN);

/// Clamps a finite value to the working type's range.
template <class W>
SOFTLY_INLINE W saturate(double value) {
  return W(value < kLowest<W> ? kLowest<W> : value > -kLowest<W> ? -kLowest<W> : value);
}

/// A team that shares one row, `Width` adjacent elements to a lane at a time. `kRows`, here and below, is the
/// number of rows that each lane has a share of.
template <int Width>
struct RowLanes {
  static constexpr int kRows = 1;
  Team team;

  SOFTLY_DEVICE explicit RowLanes(Team team) : team(team) {}

  template <class V, int N>
  [[nodiscard]] SOFTLY_DEVICE Values<V, 1> max(const Values<V, N>& values) const {
    return {team.reduce(fold<1>(values, Larger{})[0], Larger{})};
  }

  /// Sums pairwise by position in the row: the upper half is added to the lower, until one term is left. Item
  /// i of lane l is at position (i / Width * lanes + l) * Width + i % Width. So neither the layout nor zeros
  /// at the end change the bits. Nor does a rotation of the positions, which is all that misalignment does to
  /// running sums.
  template <class V, int N>
  [[nodiscard]] SOFTLY_DEVICE Values<V, 1> sum(const Values<V, N>& terms) const {
    return {fold_lanes(fold<(N < Width ? N : Width)>(terms, Plus{}), team.size)};
  }

 private:
  /// The lane is a higher digit of the position than the item, so the tree adds across the lanes first. At
  /// each step a lane hands half of its items to its partner, which halves the shuffles of the next step. The
  /// two halves are added as the recursion returns.
  template <class V, int N>
  static SOFTLY_DEVICE V fold_lanes(const Values<V, N>& terms, int lanes) {
    if constexpr (N == 1) {
      return Team{lanes}.reduce(terms[0], Plus{});
    } else {
      if (lanes == 1) return fold<1>(terms, Plus{})[0];
      const int step = lanes >> 1;
      const bool odd = (threadIdx.x & step) != 0;
      const auto halves = generate<N / 2>([&](int i) {
        const V kept = odd ? terms[2 * i + 1] : terms[2 * i];
        const V given = odd ? terms[2 * i] : terms[2 * i + 1];
        return kept + __shfl_xor_sync(kWholeWarp, given, step);
      });
      const V half = fold_lanes(halves, step);
      return half + __shfl_xor_sync(kWholeWarp, half, step);
    }
  }
};

/// Lanes that are `across` apart share `Width` adjacent columns. Each lane has one value for each column.
template <int Width>
struct ColumnLanes {
  static constexpr int kRows = Width;
  int across;

  template <class V>
  [[nodiscard]] SOFTLY_DEVICE Values<V, Width> max(const Values<V, Width>& values) const {
    return reduce(values, Larger{});
  }

  template <class V>
  [[nodiscard]] SOFTLY_DEVICE Values<V, Width> sum(const Values<V, Width>& terms) const {
    return reduce(terms, Plus{});
  }

 private:
  template <class V, class Combine>
  SOFTLY_DEVICE Values<V, Width> reduce(Values<V, Width> values, Combine combine) const {
#pragma unroll 1
    for (int step = kWarp / 2; step >= across; step /= 2) {
      unrolled<Width>(
          [&](int i) { values[i] = combine(values[i], __shfl_xor_sync(kWholeWarp, values[i], step)); });
    }
    return values;
  }
};

}  // namespace softly::cuda
