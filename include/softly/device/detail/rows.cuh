// Loads and stores the rows that a Group holds in its registers, and computes their softmax.
#pragma once

#include <softly/device/detail/exchange.cuh>
#include <softly/device/state.cuh>

namespace softly::detail::device {

template <class T>
constexpr bool kIsElement = std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16> ||
                            std::is_same_v<T, float> || std::is_same_v<T, double>;

/// Rounds at most once.
template <class To, class From>
SOFTLY_DEVICE To convert(From value) {
  static_assert(kIsElement<To> && kIsElement<From>,
                "softly: elements must be __half, __nv_bfloat16, float or double");
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    return round_to<To>(widen(value));
  }
}

/// The elements that one instruction can move of a thread's `Items`, if they are aligned.
template <class T, int Items>
constexpr int kItemPack = (Items & -Items) < kPack<T> ? Items & -Items : kPack<T>;

/// Whether all of a thread's items lie in whole aligned packs. It has `count` of them.
template <int Items, class T>
SOFTLY_DEVICE bool in_packs(const T* first, int count) {
  return kItemPack<T, Items> > 1 && count >= Items &&
         misalignment(first, kItemPack<T, Items> * sizeof(T)) == 0;
}

/// Items past the `count` become `filler`.
template <class T, class V, int Items>
SOFTLY_DEVICE void load_items(const T* first, int count, float filler, V (&items)[Items]) {
  constexpr int kWidth = kItemPack<T, Items>;
  if (in_packs<Items>(first, count)) {
    unrolled<Items / kWidth>([&](int k) {
      const auto pack = load<kWidth>(first + k * kWidth);
      unrolled<kWidth>([&](int i) { items[k * kWidth + i] = convert<V>(pack[i]); });
    });
  } else {
    unrolled<Items>([&](int i) { items[i] = i < count ? convert<V>(first[i]) : convert<V>(filler); });
  }
}

template <class T, class V, int Items>
SOFTLY_DEVICE void store_items(T* first, int count, const V (&items)[Items]) {
  constexpr int kWidth = kItemPack<T, Items>;
  if (in_packs<Items>(first, count)) {
    unrolled<Items / kWidth>([&](int k) {
      store_shared(first + k * kWidth,
                   gather<kWidth>([&](int i) { return convert<T>(items[k * kWidth + i]); }));
    });
  } else {
    unrolled<Items>([&](int i) {
      if (i < count) first[i] = convert<T>(items[i]);
    });
  }
}

/// The constructor reduces a group's rows to their states, and write() turns them into results.
template <class Exchange, class V, int Rows, int Items, bool Logarithmic>
class GroupRows {
  using W = Work<V>;
  using State = softly::device::SoftmaxState<W>;

  struct alignas(2 * sizeof(W)) Sums {
    W weights;
    W ties;

    SOFTLY_DEVICE Sums operator+(Sums other) const { return {weights + other.weights, ties + other.ties}; }
  };

 public:
  SOFTLY_DEVICE GroupRows(const Exchange& group, const V (&logits)[Rows][Items]) {
    const Team warp{kWarpSize};
    const auto maxima =
        group.reduce(kMaxima, generate<Rows>([&](int row) {
                       W max = -kInfinity<W>;
                       unrolled<Items>([&](int i) { max = larger(max, widen(logits[row][i])); });
                       return max;
                     }),
                     -kInfinity<W>, Larger{}, [&](W max) { return warp.reduce(max, Larger{}); });
    const auto sums = group.reduce(
        kSums, generate<Rows>([&](int row) { return weigh(row, logits[row], maxima[row]); }), Sums{}, Plus{},
        [&](Sums own) {
          return Sums{warp.reduce(own.weights, Plus{}), Logarithmic ? warp.reduce(own.ties, Plus{}) : 0};
        });
    unrolled<Rows>([&](int row) {
      states[row] = reduction_.state(maxima[row], sums[row].weights, Logarithmic ? reduction_.postscale() : 1,
                                     sums[row].ties);
    });
  }

  SOFTLY_DEVICE void write(V (&results)[Rows][Items]) const {
    unrolled<Rows>([&](int row) {
      const auto ending = reduction_.ending(states[row], Logarithmic, kNan<W>);
      unrolled<Items>([&](int i) {
        results[row][i] = convert<V>(reduction_.complete({gaps_or_weights_[row][i]}, Logarithmic, ending));
      });
    });
  }

  Values<State, Rows> states;

 private:
  /// Sums this thread's weights. It keeps each one, or for a logarithm its gap, so that write() needs no
  /// second exponential.
  SOFTLY_DEVICE Sums weigh(int row, const V (&logits)[Items], W max) {
    Sums own{};
    const auto terms = generate<Items>([&](int i) {
      const W gap = reduction_.gap(widen(logits[i]), reduction_.origin(max));
      const W weight = reduction_.weight(gap, Logarithmic);
      gaps_or_weights_[row][i] = Logarithmic ? gap : weight;
      W term = -0.F;  // -0 + x is x, so the addition is free
      reduction_.add(weight, Logarithmic && widen(logits[i]) == max, term, own.ties);
      return term;
    });
    own.weights = fold<1>(terms, Plus{})[0];
    return own;
  }

  UnscaledReduction<State, Exchange::kThreads * Items> reduction_;
  Values<Values<W, Items>, Rows> gaps_or_weights_;
};

}  // namespace softly::detail::device
