// A short list of tokens, and the search in it for the one at which a running count or weight reaches a
// target.
#pragma once

#include <softly/detail/weight.hpp>

#include "cpu/sampling/lanes.hpp"
#include "cpu/sampling/tuning.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

using detail::RankKey;

/// The keys with low <= key <= high.
struct Range {
  RankKey low;
  RankKey high;

  [[nodiscard]] bool holds(RankKey key) const { return key - low <= high - low; }
};

SOFTLY_INLINE int bit_width(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

/// Amounts by key, in bins of equal width.
class Histogram {
 public:
  /// Takes over `bins` as they are, and uses at most 2^bits of them.
  Histogram(uint64_t* bins, Range range, int bits = tuning::sampling::kBinBits)
      : bins_(bins), range_(range), shift_(larger(bit_width(range.high - range.low) - bits, 0)) {}

  void clear() const { __builtin_memset(bins_, 0, count() * sizeof *bins_); }

  void add(RankKey key, uint64_t amount) const { bins_[(key - range_.low) >> shift_] += amount; }

  /// `other` has the same range.
  void add(const Histogram& other) const {
    for (uint64_t bin = 0, bins = count(); bin < bins; ++bin) bins_[bin] += other.bins_[bin];
  }

  /// The bin in which the amounts, from the highest key down, reach `target`. Leaves what is still to reach
  /// there.
  [[nodiscard]] Range find(uint64_t& target) const {
    uint64_t bin = count() - 1;
    uint64_t left = target;
    for (; bins_[bin] < left; --bin) left -= bins_[bin];
    target = left;
    const RankKey low = range_.low + (bin << shift_);
    return {low, smaller(low + ((uint64_t{1} << shift_) - 1), range_.high)};
  }

 private:
  [[nodiscard]] uint64_t count() const { return ((range_.high - range_.low) >> shift_) + 1; }

  uint64_t* bins_;
  Range range_;
  int shift_;
};

/// Tokens in the order of their ids. Each one's value is its z, until weigh() makes that its weight.
///
/// A Measure says what a token amounts to (see measures.hpp).
struct Candidates {
  RankKey* keys;
  float* values;
  uint16_t* survivors;  // select()'s scratch
  uint64_t* bins;       // the same, and free for a Histogram meanwhile
  int32_t capacity;     // whole vectors
  int32_t size;

  static_assert(tuning::sampling::kMostCandidates <= UINT16_MAX + 1);

  /// There is room for one more. It stays only if its key is in `range`.
  SOFTLY_INLINE void offer(float z, int32_t id, Range range) {
    const RankKey key = detail::rank_key(z, id);
    keys[size] = key;
    values[size] = z;
    size += range.holds(key);
  }

  void append(const Candidates& other) {
    __builtin_memcpy(keys + size, other.keys, other.size * sizeof *keys);
    __builtin_memcpy(values + size, other.values, other.size * sizeof *values);
    size += other.size;
  }

  void keep_from(RankKey least) {
    int32_t kept = 0;
    for (int32_t i = 0; i < size; ++i) {
      const RankKey key = keys[i];
      keys[kept] = key;
      values[kept] = values[i];
      kept += key >= least;
    }
    size = kept;
  }

  void weigh(const detail::Weigher weigher) const {
    for (int32_t i = size; i % kWidth != 0; ++i) values[i] = kMinusInfinity;
    for (float *value = values, *const end = values + size; value < end; value += kWidth) {
      store(value, Whole{}, weigher.unrounded<VectorMath>(load(value, Whole{})));
    }
  }

  template <class Measure>
  [[nodiscard]] uint64_t total() const {
    uint64_t sum = 0;
    for (int32_t i = 0; i < size; ++i) sum += Measure::of(values[i]);
    return sum;
  }

  /// The first key in rank at which the running amount reaches `target`, which is from 1 to the total.
  ///
  /// Each round keeps one bin of a histogram over the keys that are left, so ties and clusters cost one more
  /// round.
  template <class Measure>
  [[nodiscard]] RankKey select(uint64_t target) const {
    int32_t left = narrow<Measure>(size, [](int32_t i) { return i; }, target);
    while (left > 1) left = narrow<Measure>(left, [from = survivors](int32_t i) { return from[i]; }, target);
    return keys[survivors[0]];
  }

 private:
  template <class Measure, class IndexOf>
  int32_t narrow(int32_t count, IndexOf index_of, uint64_t& target) const {
    const Candidates list = *this;  // a copy that no store can change
    Range range{UINT64_MAX, 0};
    for (int32_t i = 0; i < count; ++i) {
      const RankKey key = list.keys[index_of(i)];
      range = {smaller(range.low, key), larger(range.high, key)};
    }
    const Histogram histogram(bins, range, smaller(bit_width(count / 4 + 8), tuning::sampling::kBinBits));
    histogram.clear();
    for (int32_t i = 0; i < count; ++i)
      histogram.add(list.keys[index_of(i)], Measure::of(list.values[index_of(i)]));
    const Range bin = histogram.find(target);
    int32_t left = 0;
    for (int32_t i = 0; i < count; ++i) {
      const int32_t index = index_of(i);
      list.survivors[left] = uint16_t(index);
      left += bin.holds(list.keys[index]);
    }
    return left;
  }
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
