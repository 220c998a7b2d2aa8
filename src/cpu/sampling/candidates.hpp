// A short list of tokens that may hold a cut-off, and the radix select that finds it among them.
#pragma once

#include "cpu/sampling/keys.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// Tokens in the order of their ids. A Measure says what each amounts to (see measures.hpp).
struct Candidates {
  float* z;
  int32_t* ids;
  float* weights;    // set when a measure prepares the list, and not yet rounded down
  uint64_t* bins;    // select()'s scratch, and free for another Histogram meanwhile
  int32_t capacity;  // whole pieces
  int32_t size;

  [[nodiscard]] RankKey key(int32_t i) const { return detail::rank_key(z[i], ids[i]); }

  /// Adds a token if its key is in `range`, without a branch. There must be room for it either way.
  SOFTLY_INLINE void offer(float value, int32_t id, Range range) {
    z[size] = value;
    ids[size] = id;
    size += range.holds(detail::rank_key(value, id));
  }

  /// Adds the tokens of a piece that pass `low` and not `past`. There must be room for the whole piece.
  void add_between(const Threshold& low, const Threshold& past, int32_t piece, const float* values) {
    const int32_t first = piece * kPieceLength;
    float* const new_z = z + size;
    int32_t* const new_ids = ids + size;
    int32_t count = 0;
    if (low.splits(piece) || past.splits(piece)) {
      count = find_chosen<kPieceLength>(values, first, new_ids, [low, past, first](Floats v, int offset) {
        const Ints own = kLaneNumbers + (first + offset);
        return lanes_between(v, low.for_ids(own), past.for_ids(own));
      });
    } else {
      const Floats least = splat(low.for_piece(piece));
      const Floats beyond = splat(past.for_piece(piece));
      count = find_chosen<kPieceLength>(
          values, first, new_ids, [=](Floats v, int /*offset*/) { return lanes_between(v, least, beyond); });
    }
    for (int32_t i = 0; i < count; ++i) new_z[i] = values[new_ids[i] - first];
    size += count;
  }

  void append(const Candidates& other) {
    __builtin_memcpy(z + size, other.z, other.size * sizeof *z);
    __builtin_memcpy(ids + size, other.ids, other.size * sizeof *ids);
    size += other.size;
  }

  /// Pads the list to a whole Four, as the functions below need, with tokens of no weight and in no range.
  void close() const {
    for (int32_t i = size; i % Four::kTokens != 0; ++i) {
      z[i] = kMinusInfinity;
      ids[i] = 0;
    }
  }

  /// How many have a key of at least `least`.
  [[nodiscard]] int32_t count_from(RankKey least) const {
    const Threshold threshold(least);
    Ints count{};
    for (int32_t i = 0; i < size; i += kWidth) count = passes(threshold, i) ? count + 1 : count;
    return sum_of_lanes(count);
  }

  /// Sets the weights of the tokens under `least` to 0.
  void drop_below(RankKey least) const {
    const Threshold threshold(least);
    for (int32_t i = 0; i < size; i += kWidth) {
      store(weights + i, Whole{}, passes(threshold, i) ? load(weights + i, Whole{}) : Floats{});
    }
  }

  /// Which of the tokens from `i` on pass, one in each lane.
  [[nodiscard]] SOFTLY_INLINE Ints passes(const Threshold& threshold, int32_t i) const {
    Ints some_ids;
    __builtin_memcpy(&some_ids, ids + i, sizeof some_ids);
    return load(z + i, Whole{}) >= threshold.for_ids(some_ids);
  }

  /// The first key in rank at which the running amount reaches `target`, which is from 1 to the total.
  ///
  /// It is a radix select: each round keeps one bin of a histogram of z, until one value is left. The tokens
  /// that tie at that value are listed by id, and so are in rank already.
  template <class Measure>
  [[nodiscard]] RankKey select(uint64_t target) const {
    const Candidates list = *this;  // a copy that no store can change
    Spread spread = spread_between(Format<float>::kLowest, kNan<float>);
    while (spread.least != spread.most) {
      const Range levels{detail::level_of(spread.least), detail::level_of(spread.most)};
      const Histogram histogram(bins, levels,
                                smaller(bit_width(spread.count / 4 + 16), tuning::sampling::kBinBits));
      histogram.clear();
      for_each_between(spread.least, above(levels), [&](int32_t i, uint32_t level) {
        histogram.add(level, Measure::of(list, i));
        return true;
      });
      const Range bin = histogram.find(target);
      spread = spread_between(detail::logit_at(uint32_t(bin.low)), above(bin));
    }
    int32_t last = 0;
    for_each_between(spread.least, above({0, detail::level_of(spread.most)}),
                     [&](int32_t i, uint32_t /*level*/) {
                       last = i;
                       if (Measure::of(list, i) >= target) return false;
                       target -= Measure::of(list, i);
                       return true;
                     });
    return key(last);
  }

 private:
  struct Spread {
    float least;
    float most;
    int32_t count;
  };

  static float above(Range levels) { return detail::logit_at(uint32_t(levels.high + 1)); }

  // Both go through the tokens whose z is at least `low`, and not at least `beyond`.

  [[nodiscard]] Spread spread_between(float low, float beyond) const {
    Floats least = splat(kInfinity<float>);
    Floats most = splat(kMinusInfinity);
    Ints count{};
    for (int32_t i = 0; i < size; i += kWidth) {
      const Floats v = load(z + i, Whole{});
      const Ints inside = (v >= low) & ~(v >= beyond);
      least = lesser(least, inside ? v : splat(kInfinity<float>));
      most = larger(most, inside ? v : splat(kMinusInfinity));
      count -= inside;
    }
    return {-fold(-least, Larger{})[0], fold(most, Larger{})[0], sum_of_lanes(count)};
  }

  /// Calls visit(index, level) for as long as it returns true.
  template <class Visit>
  SOFTLY_INLINE void for_each_between(float low, float beyond, Visit visit) const {
    for (int32_t first = 0, end = size; first < end; first += Four::kTokens) {
      const Four v = load_four(z + first);
      uint64_t found = 0;
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k)
        found |= uint64_t{lanes_between(v.at[k], splat(low), splat(beyond))} << k * kWidth;
      if (found == 0) continue;
      uint32_t levels[Four::kTokens];
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        const Bits<Floats> some = detail::level_of_bits(Bits<Floats>(v.at[k]));
        __builtin_memcpy(levels + k * kWidth, &some, sizeof some);
      }
      for (; found != 0; found &= found - 1) {
        const int i = __builtin_ctzll(found);
        if (!visit(first + i, levels[i])) return;
      }
    }
  }
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
