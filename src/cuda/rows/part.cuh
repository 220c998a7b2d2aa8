// A team's part of a long row while it lies in shared memory: passes over it, applies the options to it, and
// writes its results to global memory.
#pragma once

#include "cuda/rows/options.cuh"
#include "cuda/rows/range.cuh"

namespace softly::cuda {

/// A part has room for a pack of padding on each side, so passes read only whole packs of `Width`.
template <class T, int Lanes, int Streams, int Width = kPack<T>>
struct Part {
  using Element = T;
  static constexpr int kWidth = Width;

  Values<T*, Streams> first;
  Values<int, Streams> lead;  // how many elements `first` lies past an aligned pack
  int count;
  int64_t position;  // of the first element, in the row

  /// Fills that room, so that a pack that hangs over either end changes no state.
  SOFTLY_DEVICE void pad(T padding) const {
#pragma unroll 1
    for (int k = Team{Lanes}.rank(); k < 2 * kWidth; k += Lanes) {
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
    for (int j = Team{Lanes}.rank() * kWidth - lead[0]; j < count; j += Lanes * kWidth) body(j);
  }

  /// Calls `body(packs)` with each of this lane's packs, one from each stream.
  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    with_alignment<kWidth>(-lead[0], [&](auto aligned) {
      each_start([&](int j) { body(generate<Streams>([&](int s) { return read<kWidth>(s, j, aligned); })); });
    });
  }
};

/// Applies the row's options to a staged part, and gives the part as elements of type S. They replace the
/// staged ones, or go to `room` if S is wider.
template <class S, class Op, class T, int Lanes, int Streams>
SOFTLY_DEVICE Part<S, Lanes, Streams, kPack<T>> apply_options(const typename Op::Row& row,
                                                              const Part<T, Lanes, Streams>& staged,
                                                              char* room) {
  constexpr bool kWidens = sizeof(S) > sizeof(T);
  constexpr int kWidth = kPack<T>;
  const auto first = generate<Streams>([&](int s) {
    return kWidens ? reinterpret_cast<S*>(room) + staged.lead[s] : reinterpret_cast<S*>(staged.first[s]);
  });
  if (kWidens || !row.options_change_nothing()) {
    const int head = min(-staged.lead[0] & (kWidth - 1), staged.count);
    // A second stream that is aligned otherwise goes element by element.
    const int packs = staged.lead[0] == staged.lead[Streams - 1] ? (staged.count - head) / kWidth : 0;
    using Bias = std::conditional_t<Streams == 1 && sizeof(S) >= 4, T, void>;
    row.options.template each<Bias>(
        Packing<kWidth>{head, packs, staged.count - packs * kWidth}, Team{Lanes}, staged.position,
        [&](int j, const auto& elements) {
          constexpr int kCount = std::decay_t<decltype(elements)>::kCount;
          if constexpr (Op::kReader == Reader::masked && sizeof(S) == 2) {  // only `where` is left to apply
            store_shared(first[0] + j, elements.select(load<kCount>(first[0] + j), Op::padding()));
          } else {
            const auto applied = row.apply_options(
                generate<Streams>([&](int s) { return widen(load<kCount>(staged.first[s] + j)); }), elements);
            unrolled<Streams>([&](int s) { store_shared(first[s] + j, narrow<S>(applied[s])); });
          }
        });
  }
  return {first, staged.lead, staged.count, staged.position};
}

/// Writes the results for a part of row `index`, in packs that are aligned in the output.
template <class Out, class Op, class T, int Lanes, int Streams, int Width, class Form>
SOFTLY_DEVICE void write_part(const Op& op, const typename Op::Row& row, int64_t index, Form form,
                              const typename Op::Ending& ending, const Part<T, Lanes, Streams, Width>& part) {
  constexpr int kWidth = kPack<Out> < Width ? kPack<Out> : Width;
  const Team team{Lanes};
  const auto range = row_range<Out>(op.problem, core::kOutput, index, part.position, part.count);
  const auto packing = Packing<kWidth>::exact(range);
  const auto results = [&](int j, auto width, bool aligned) {
    constexpr int kCount = decltype(width)::value;
    const auto inputs =
        generate<Streams>([&](int s) { return widen(part.template read<kCount>(s, j, aligned)); });
    return generate<kCount>([&](int i) {
      return row.result(generate<Streams>([&](int s) { return inputs[s][i]; }), form, ending);
    });
  };

  // Only a gradient needs a fix-up. Of those with one stream, which are logsumexp's, none is a logarithm.
  if constexpr (Op::kReader == Reader::general && (Streams > 1 || !Form{})) {
    if (row.needs_fix_up(ending)) {
      const auto fixed_up = [&](int j, auto width) {
        return narrow<Out>(
            row.options.template fix_up_gradient<Out>(results(j, width, false), part.position + j));
      };
      packing.template each_pack<1>(team, [&](int j) { store(range.begin + j, fixed_up(j, Int<kWidth>{})); });
      packing.each_loose(team, [&](int j) { store(range.at(j), fixed_up(j, Int<1>{})); });
      return;
    }
  }
  part.template with_alignment<kWidth>(packing.head, [&](auto aligned) {
    packing.template each_pack<2>(
        team, [&](int j) { store(range.begin + j, narrow<Out>(results(j, Int<kWidth>{}, aligned))); });
  });
  packing.each_loose(team, [&](int j) { store(range.at(j), narrow<Out>(results(j, Int<1>{}, true))); });
}

/// Writes one value to every element of a range.
template <class Range>
SOFTLY_DEVICE void fill(const Range& range, Team team, typename Range::Element value) {
  constexpr int kWidth = kPack<typename Range::Element>;
  const auto packing = Packing<kWidth>::exact(range);
  packing.template each_pack<1>(team, [&](int j) { store(range.begin + j, repeat<kWidth>(value)); });
  packing.each_loose(team, [&](int j) { *range.at(j) = value; });
}

}  // namespace softly::cuda
