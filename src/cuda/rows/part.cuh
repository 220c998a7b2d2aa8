// A warp's part of a long row while it lies in shared memory, and the passes over it.
#pragma once

#include "cuda/rows/range.cuh"

namespace softly::cuda {

/// A part has room for a pack of padding on each side, so passes read only whole packs.
template <class T, int Streams>
struct Part {
  using Element = T;
  static constexpr int kWidth = kPack<T>;

  Values<T*, Streams> first;
  Values<int, Streams> lead;  // how many elements `first` lies past an aligned pack
  int count;
  int64_t position;  // of the first element, in the row

  /// Fills that room, so that a pack that hangs over either end changes no state.
  SOFTLY_DEVICE void pad(T padding) const {
#pragma unroll 1
    for (int k = ThisWarp::rank(); k < 2 * kWidth; k += kWarp) {
      unrolled<Streams>([&](int s) { first[s][k < kWidth ? k - kWidth : count + k - kWidth] = padding; });
    }
    __syncwarp();  // no lane may read a pack before its padding is written
  }

  /// Calls `body(aligned)`, which tells whether packs of N from element j are aligned in every stream.
  template <int N, class Body>
  SOFTLY_DEVICE void with_alignment(int j, Body body) const {
    int offsets = 0;
    unrolled<Streams>([&](int s) { offsets |= lead[s] + j; });
    with_flag((offsets & (N - 1)) == 0, body);
  }

  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Pack<T, N> read(int stream, int j, bool aligned) const {
    if (aligned) return load<N>(first[stream] + j);
    return gather<N>([&](int i) { return first[stream][j + i]; });
  }

  /// Calls `body(j)` with the start of each of this lane's packs, which are the first stream's aligned ones.
  template <class Body>
  SOFTLY_DEVICE void each_start(Body body) const {
#pragma unroll 2
    for (int j = ThisWarp::rank() * kWidth - lead[0]; j < count; j += kWarp * kWidth) body(j);
  }

  /// Calls `body(packs)` with each of this lane's packs, one from each stream.
  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    with_alignment<kWidth>(-lead[0], [&](auto aligned) {
      each_start([&](int j) { body(generate<Streams>([&](int s) { return read<kWidth>(s, j, aligned); })); });
    });
  }

  /// Writes `results(elements, j)` to `range`, in packs that are aligned there. `elements` has a few of each
  /// stream, from element j on.
  template <int Unroll, class Range, class Results>
  SOFTLY_DEVICE void map(const Range& range, Results results) const {
    using Out = typename Range::Element;
    constexpr int kCount = kPack<Out> < kWidth ? kPack<Out> : kWidth;
    const auto packing = Packing<kCount>::exact(range);
    const auto write = [&](Out* to, int j, auto count, bool aligned) {
      store(to, narrow<Out>(results(generate<Streams>([&](int s) {
                                      return widen(read<decltype(count)::value>(s, j, aligned));
                                    }),
                                    j)));
    };
    with_alignment<kCount>(packing.head, [&](auto aligned) {
      packing.template each_pack<Unroll>(Team{kWarp},
                                         [&](int j) { write(range.begin + j, j, Int<kCount>{}, aligned); });
    });
    packing.each_loose(Team{kWarp}, [&](int j) { write(range.at(j), j, Int<1>{}, true); });
  }
};

/// Writes one value to every element of a range.
template <class Range>
SOFTLY_DEVICE void fill(const Range& range, Team team, typename Range::Element value) {
  constexpr int kWidth = kPack<typename Range::Element>;
  const auto packing = Packing<kWidth>::exact(range);
  packing.template each_pack<1>(team, [&](int j) { store(range.begin + j, repeat<kWidth>(value)); });
  packing.each_loose(team, [&](int j) { *range.at(j) = value; });
}

}  // namespace softly::cuda
