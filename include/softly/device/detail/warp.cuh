// Reductions and prefix sums among the lanes of a warp. All 32 lanes call each together.
#pragma once

#include <softly/device/detail/pack.cuh>

namespace softly::detail::device {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffffU;

struct Larger {
  template <class V>
  SOFTLY_DEVICE V operator()(V a, V b) const {
    return larger(a, b);
  }
};

struct Plus {
  template <class V>
  SOFTLY_DEVICE V operator()(V a, V b) const {
    return a + b;
  }
};

/// A pairwise tree: combines item i with item i + N / 2, and so on until M items remain. Of an odd count, the
/// middle item waits for the next level.
template <int M, class V, int N, class Combine>
SOFTLY_DEVICE Values<V, M> fold(const Values<V, N>& values, Combine combine) {
  if constexpr (N == M) {
    return values;
  } else {
    constexpr int kHalf = (N + 1) / 2;
    return fold<M>(generate<kHalf>([&](int i) {
                     return i < N / 2 ? combine(values[i], values[(i + kHalf) % N]) : values[i];
                   }),
                   combine);
  }
}

/// The adjacent lanes of one warp that share a row. `size` is a power of two, up to 32.
struct Team {
  int size;

  [[nodiscard]] SOFTLY_DEVICE int rank() const { return int(threadIdx.x) & (size - 1); }

  /// Calls `body(i)` for this lane's share of the numbers below `count`, less the first `skipped` of its own.
  /// If `count` is an Int, the loop is unrolled.
  template <class Count, class Body>
  SOFTLY_DEVICE void deal(Count count, Body body, int skipped = 0) const {
    if constexpr (std::is_integral_v<Count>) {
#pragma unroll 1
      for (int i = rank() + skipped * size; i < count; i += size) body(i);
    } else {
      unrolled<Count::value>([&](int i) {
        if (i >= skipped * size && (i & (size - 1)) == rank()) body(i);
      });
    }
  }

  /// A butterfly of shuffles, after which every lane has its team's result.
  template <class V, class Combine>
  [[nodiscard]] SOFTLY_DEVICE V reduce(V value, Combine combine) const {
#pragma unroll
    for (int step = kWarpSize / 2; step > 0; step /= 2) {
      if (size == 1) break;
      if (step < size) value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
    }
    return value;
  }
};

struct Least {
  SOFTLY_DEVICE uint32_t operator()(uint32_t a, uint32_t b) const { return min(a, b); }
};

struct Greatest {
  SOFTLY_DEVICE uint32_t operator()(uint32_t a, uint32_t b) const { return max(a, b); }
};

SOFTLY_DEVICE uint32_t warp_sum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kWholeWarp, value);
#else
  return Team{kWarpSize}.reduce(value, Plus{});
#endif
}

SOFTLY_DEVICE uint32_t warp_max(uint32_t value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  return Team{kWarpSize}.reduce(value, Greatest{});
#endif
}

/// Sums values under 2^Bits. The hardware sums only 32 bits, so they are split into limbs of 27, which leave
/// room for the carries of 32 lanes.
template <int Bits = 64>
SOFTLY_DEVICE uint64_t warp_sum(uint64_t value) {
  constexpr int kBits = 27;
  uint64_t sum = 0;
  unrolled<(Bits + kBits - 1) / kBits>([&](int i) {
    sum += uint64_t{warp_sum(uint32_t(value >> kBits * i) & ((1U << kBits) - 1))} << kBits * i;
  });
  return sum;
}

SOFTLY_DEVICE uint64_t warp_max(uint64_t value) {
  const uint32_t high = warp_max(uint32_t(value >> 32));
  return uint64_t{high} << 32 | warp_max(value >> 32 == high ? uint32_t(value) : 0);
}

template <class Word>
SOFTLY_DEVICE Word warp_min(Word value) {
  return ~warp_max(Word(~value));
}

/// The sum over the lanes before this one: a Kogge-Stone scan of radix 4. Each step has its shuffles in
/// flight together, so it waits three times rather than five.
template <class Word>
SOFTLY_DEVICE Word warp_exclusive_sum(Word own, int lane) {
  Word running = own;
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 4) {
    const auto earlier = generate<3>([&](int i) -> Word {
      const int distance = (i + 1) * step;
      if (distance >= kWarpSize) return 0;
      const Word theirs = __shfl_up_sync(kWholeWarp, running, distance);
      return lane >= distance ? theirs : 0;
    });
    running += fold<1>(earlier, Plus{})[0];
  }
  return running - own;
}

}  // namespace softly::detail::device
