// One thread's part of a row to be sampled, and its share of each pass over the row.
#pragma once

#include "cpu/runtime/machine.hpp"
#include "cpu/sampling/measures.hpp"
#include "cpu/sampling/plan.hpp"
#include "cpu/sampling/reader.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// A piece's maximum, ignoring NaN. It also adds the sum of the squares to `canary`, which so becomes NaN if,
/// and only if, the piece has a NaN.
SOFTLY_INLINE float piece_max(const float* z, Floats& canary) {
  Four max = FourMath::constant(kMinusInfinity);
  Four squares = FourMath::constant(1);  // no infinities can cancel among these
#pragma GCC unroll 4
  for (int i = 0; i < kPieceLength; i += Four::kTokens) {
    const Four v = load_four(z + i);
    max = FourMath::larger(v, max);
    squares = Four::of([&](int k) { return multiply_add(v.at[k], v.at[k], squares.at[k]); });
  }
  canary += (squares.at[0] + squares.at[1]) + (squares.at[2] + squares.at[3]);
  return fold(larger(larger(max.at[0], max.at[1]), larger(max.at[2], max.at[3])), Larger{})[0];
}

/// What a row keeps for each of its pieces.
struct Tables {
  float* maxima;   // ignoring NaN
  uint64_t* sums;  // the amounts that the latest pass measured
};

/// What a pass found of the tokens in a range of keys.
struct Findings {
  uint64_t above;   // the amount of those above it
  uint64_t inside;  // the amount of those in it
  bool listed;      // they are the candidates; if not, they are too many, and are in a histogram
};

/// Row documents the passes. Each leaves its results here, for Row to merge.
struct Part {
  IdRange ids;
  Tables tables;
  Reader reader;
  Candidates candidates;
  float max = 0;
  bool has_nan = false;
  Findings findings{};

  [[nodiscard]] int32_t first_piece() const { return ids.begin / kPieceLength; }
  [[nodiscard]] int32_t end_piece() const { return core::ceil_div(ids.end, kPieceLength); }
  [[nodiscard]] SOFTLY_INLINE const float* read(int32_t piece) {
    return reader.read(piece * kPieceLength, kPieceLength);
  }

  void find_maxima() {
    Floats canary{};
    max = kMinusInfinity;
    for (int32_t piece = first_piece(), end = end_piece(); piece < end; ++piece) {
      tables.maxima[piece] = piece_max(read(piece), canary);
      max = larger(tables.maxima[piece], max);
    }
    has_nan = __builtin_isnan(fold(canary, Add{})[0]);
  }

  template <class Measure>
  void measure_from(const Measure& measure, RankKey least) {
    const Threshold threshold(least);
    findings.above = 0;
    for (int32_t piece = first_piece(), end = end_piece(); piece < end; ++piece)
      measure_piece(measure, threshold, piece);
  }

  template <class Measure>
  void examine(const Measure& measure, Range range) {
    const Threshold low(range.low);
    const Threshold past(range.high + 1);
    findings = {0, 0, true};
    candidates.size = 0;
    for (int32_t piece = first_piece(), end = end_piece(); piece < end; ++piece) {
      tables.sums[piece] = 0;
      if (tables.maxima[piece] < low.for_piece(piece)) continue;
      measure_piece(measure, past, piece);
      if (candidates.size + kPieceLength > candidates.capacity) spill(measure, range);
      candidates.add_between(low, past, piece, read(piece));
    }
  }

  /// Moves the candidates to a histogram of `range`.
  template <class Measure>
  [[gnu::noinline]] void spill(const Measure& measure, Range range) {
    const Histogram histogram(candidates.bins, range);
    if (findings.listed) histogram.clear();
    findings.listed = false;
    measure.prepare(candidates);
    findings.inside += Measure::total(candidates);
    for (int32_t i = 0; i < candidates.size; ++i)
      histogram.add(candidates.key(i), Measure::of(candidates, i));
    candidates.size = 0;
  }

  void subsample(Range range, int stratum_bits) {
    Candidates list = candidates;  // a copy that no store can change
    list.size = 0;
    for (int32_t stratum = ids.begin >> stratum_bits; stratum << stratum_bits < ids.end; ++stratum) {
      const int32_t id = subsampled_token(stratum, stratum_bits);
      if (id >= ids.begin && id < ids.end)
        list.offer(*reader.read(id, 1), id, range);  // no range holds a NaN
    }
    candidates.size = list.size;
    findings.listed = true;
  }

 private:
  template <class Measure>
  SOFTLY_INLINE void measure_piece(const Measure& measure, const Threshold& threshold, int32_t piece) {
    uint64_t amount = 0;
    if (tables.maxima[piece] >= threshold.for_piece(piece) && !measure.ignores(tables.maxima[piece])) {
      alignas(kCacheLine) float passing[kPieceLength];
      if (threshold.splits(piece)) threshold.filter(piece, read(piece), passing);
      amount = measure.of_piece(threshold.splits(piece) ? passing : read(piece), threshold.for_piece(piece));
    }
    tables.sums[piece] = amount;
    findings.above += amount;
  }
};

static_assert(sizeof(Part) <= kPartBytes);

}  // namespace softly::cpu::SOFTLY_ISA::sampling
