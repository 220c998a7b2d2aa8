// Thresholds and histograms over rank keys, the integers that order tokens by z and then by lower id.
#pragma once

#include "cpu/sampling/math.hpp"
#include "cpu/sampling/tuning.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

using detail::RankKey;
using tuning::sampling::kPieceLength;

/// The keys with low <= key <= high.
struct Range {
  RankKey low;
  RankKey high;

  [[nodiscard]] bool holds(RankKey key) const { return key - low <= high - low; }
};

/// Tests whether a token's key is at least a given one, by comparing only its z. A tie in z passes up to the
/// key's own id, and later ids need the next float. So the least z that passes is the same throughout every
/// piece but one.
class Threshold {
 public:
  explicit Threshold(RankKey key)
      : tie_(detail::logit_in(key)),
        above_(detail::logit_at(detail::level_in(key) + 1)),
        id_(detail::id_in(key)) {}

  [[nodiscard]] SOFTLY_INLINE Floats for_ids(Ints ids) const {
    return ids <= id_ ? splat(tie_) : splat(above_);
  }

  /// The least z for the piece's first token, which is the lowest in the piece.
  [[nodiscard]] float for_piece(int32_t piece) const { return piece * kPieceLength <= id_ ? tie_ : above_; }

  /// Whether the least z may rise within the piece.
  [[nodiscard]] bool splits(int32_t piece) const { return piece == id_ / kPieceLength; }

  /// Copies a piece, with -inf for the tokens that do not pass.
  void filter(int32_t piece, const float* z, float* to) const {
    const Threshold threshold = *this;  // a copy that no store can change
    for (int i = 0; i < kPieceLength; i += kWidth) {
      const Floats v = load(z + i, Whole{});
      store(to + i, Whole{},
            v >= threshold.for_ids(kLaneNumbers + (piece * kPieceLength + i)) ? v : splat(kMinusInfinity));
    }
  }

 private:
  float tie_;
  float above_;  // NaN above +inf, which nothing is at least
  int32_t id_;
};

SOFTLY_INLINE int bit_width(uint64_t value) { return value == 0 ? 0 : 64 - __builtin_clzll(value); }

/// The counts or weights of tokens, by key or by z's level, in bins of equal width.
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

  /// The bin in which the running amount, from the highest key down, reaches `target`. The amounts above that
  /// bin are subtracted from `target`.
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

}  // namespace softly::cpu::SOFTLY_ISA::sampling
