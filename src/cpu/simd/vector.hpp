// Arithmetic on vectors, and between their lanes. An instruction set overloads what it can do better.
#pragma once

#include <utility>

#include "cpu/simd/types.hpp"

#ifdef SOFTLY_INTRINSICS
#include SOFTLY_INTRINSICS
#endif

namespace softly::cpu::SOFTLY_ISA {

template <class Int>
SOFTLY_INLINE constexpr Int smaller(Int a, Int b) {
  return a < b ? a : b;
}

/// Calls visit(0), visit(kStep) and so on below kEnd, unrolled.
template <int kEnd, int kStep = 1, class Visit>
SOFTLY_INLINE void for_each_index(Visit visit) {
#pragma GCC unroll 16
  for (int index = 0; index < kEnd; index += kStep) visit(index);
}

/// `value` in every lane. Subtracting 0 changes no value, not even -0, so it costs nothing.
template <class W>
SOFTLY_INLINE Vec<W> splat(W value) {
  return value - Vec<W>{};
}

/// a * b + c, with one rounding where the instruction set can.
template <class V>
SOFTLY_INLINE V multiply_add(V a, V b, V c) {
  return a * b + c;
}

/// The larger in each lane; `b` if either is NaN.
template <class V>
SOFTLY_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}

/// The smaller in each lane; `b` if either is NaN.
template <class V>
SOFTLY_INLINE V lesser(V a, V b) {
  return a < b ? a : b;
}

template <class V>
SOFTLY_INLINE V magnitude(V v) {
  return V(Bits<V>(v) & ~Bits<V>(-V{}));
}

/// Lane i is a's if flags[i] is not 0, and else b's.
template <class V>
SOFTLY_INLINE V select_by_flags(const uint8_t* flags, V a, V b) {
  Bits<V> wide{};
#pragma GCC unroll 16
  for (int lane = 0; lane < kLanes<LaneOf<V>>; ++lane) wide[lane] = flags[lane];
  return wide != 0 ? a : b;
}

/// The first `count` lanes of `a`, and the others of `b`.
template <class V>
SOFTLY_INLINE V select_first(int64_t count, V a, V b) {
  using W = LaneOf<V>;
  V lanes{};
  for_each_index<kLanes<W>>([&](int lane) { lanes[lane] = W(lane); });
  return lanes < W(count) ? a : b;
}

struct Add {
  template <class V>
  SOFTLY_INLINE V operator()(V a, V b) const {
    return a + b;
  }
};

struct Larger {
  template <class V>
  SOFTLY_INLINE V operator()(V a, V b) const {
    return larger(a, b);
  }
};

/// One step of a butterfly reduction, on two vectors at once: it joins the lanes that lie kStride apart. The
/// results for `a` go to the lanes whose index has the bit kStride clear, and those for `b` to the others.
template <int kStride, class V, class Join, int... kLane>
SOFTLY_INLINE V butterfly(V a, V b, Join join, std::integer_sequence<int, kLane...> /*lanes*/) {
  constexpr int kB = sizeof...(kLane);  // where the shuffle's numbering of b's lanes starts
  return join(V(__builtin_shufflevector(a, b, (kLane & kStride ? kB + kLane - kStride : kLane)...)),
              V(__builtin_shufflevector(a, b, (kLane & kStride ? kB + kLane : kLane + kStride)...)));
}

/// A transposing reduction: lane i of the result joins all the lanes of `vector(i)`, by the same tree for
/// every i. That takes one step a vector, where folding each by itself takes log2(lanes).
template <class W, int kStride = 1, class Vectors, class Join>
SOFTLY_INLINE Vec<W> fold_each(Vectors vector, Join join, int first = 0) {
  if constexpr (kStride == kLanes<W>) {
    return vector(first);
  } else {
    return butterfly<kStride>(fold_each<W, 2 * kStride>(vector, join, first),
                              fold_each<W, 2 * kStride>(vector, join, first + kStride), join,
                              std::make_integer_sequence<int, kLanes<W>>{});
  }
}

/// A horizontal reduction, by the tree of fold_each(). The result is in every lane.
template <int kStride = 1, class V, class Join>
SOFTLY_INLINE V fold(V v, Join join) {
  if constexpr (kStride == kLanes<LaneOf<V>>) {
    return v;
  } else {
    v = fold<2 * kStride>(v, join);
    return butterfly<kStride>(v, v, join, std::make_integer_sequence<int, kLanes<LaneOf<V>>>{});
  }
}

/// Transposes as many vectors as each has lanes. A step swaps one bit of the two indices, as butterfly()
/// does.
template <int kStride = 1, class V>
SOFTLY_INLINE void transpose(V* square) {
  constexpr int kCount = kLanes<LaneOf<V>>;
  if constexpr (kStride < kCount) {
    constexpr std::make_integer_sequence<int, kCount> kEachLane;
    for_each_index<kCount>([&](int i) {
      if ((i & kStride) != 0) return;
      const V a = square[i];
      const V b = square[i | kStride];
      square[i] = butterfly<kStride>(a, b, [](V low, V /*high*/) { return low; }, kEachLane);
      square[i | kStride] = butterfly<kStride>(a, b, [](V /*low*/, V high) { return high; }, kEachLane);
    });
    transpose<2 * kStride>(square);
  }
}

/// A few vectors that travel together, such as the sums that an operation needs.
template <class W, int kCount>
struct Bundle {
  Vec<W> at[kCount];

  template <class Make>
  SOFTLY_INLINE static Bundle of(Make make) {
    Bundle bundle;
#pragma GCC unroll 8
    for (int i = 0; i < kCount; ++i) bundle.at[i] = make(i);
    return bundle;
  }

  SOFTLY_INLINE Bundle operator+(const Bundle& other) const {
    return of([&](int i) { return at[i] + other.at[i]; });
  }

  /// One lane's values, in every lane.
  [[nodiscard]] SOFTLY_INLINE Bundle lane(int64_t index) const {
    return of([&](int i) { return splat<W>(at[i][index]); });
  }

  /// The sum of each vector's lanes, in every lane.
  [[nodiscard]] SOFTLY_INLINE Bundle total() const {
    return of([&](int i) { return fold(at[i], Add{}); });
  }

  /// Lane r holds the total of bundles[r].
  SOFTLY_INLINE static Bundle totals(const Bundle* bundles) {
    return of([&](int i) { return fold_each<W>([&](int r) { return bundles[r].at[i]; }, Add{}); });
  }
};

/// What one lane of a Bundle holds.
template <class W, int kCount>
struct Scalars {
  W at[kCount];
};

template <class W, int kCount>
SOFTLY_INLINE Bundle<W, kCount> splat_each(const Scalars<W, kCount>& scalars) {
  return Bundle<W, kCount>::of([&](int i) { return splat(scalars.at[i]); });
}

/// Lane i holds scalars_of(first + i). Lanes from `count` on, which is at least 1, repeat lane 0.
template <class ScalarsOf>
SOFTLY_INLINE auto in_lanes(int64_t first, int64_t count, ScalarsOf scalars_of) {
  auto bundle = splat_each(scalars_of(first));
  for (int lane = 1; lane < smaller<int64_t>(count, kVectorBytes / sizeof(bundle.at[0][0])); ++lane) {
    const auto scalars = scalars_of(first + lane);
    for (size_t i = 0; i < std::extent_v<decltype(scalars.at)>; ++i) bundle.at[i][lane] = scalars.at[i];
  }
  return bundle;
}

}  // namespace softly::cpu::SOFTLY_ISA
