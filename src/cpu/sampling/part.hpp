// One thread's part of a row, and its share of each pass.
#pragma once

#include "cpu/sampling/measures.hpp"
#include "cpu/sampling/plan.hpp"
#include "cpu/sampling/window.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// The maximum of a block's numbers. Turns a lane of `canary` to NaN if, and only if, the block has a NaN.
SOFTLY_INLINE float block_max(const float* z, Floats& canary) {
  Four max = FourMath::constant(kMinusInfinity);
  Four squares = FourMath::constant(1);  // no infinities can cancel among these
#pragma GCC unroll 4
  for (int i = 0; i < kBlock; i += Four::kTokens) {
    const Four v = load_four(z + i);
    max = FourMath::larger(v, max);
    squares = Four::of([&](int k) { return multiply_add(v.at[k], v.at[k], squares.at[k]); });
  }
  canary += (squares.at[0] + squares.at[1]) + (squares.at[2] + squares.at[3]);
  return fold(larger(larger(max.at[0], max.at[1]), larger(max.at[2], max.at[3])), Larger{})[0];
}

/// What a row keeps for each of its blocks.
struct Tables {
  float* maxima;   // of the numbers
  uint64_t* sums;  // the amounts that the latest pass measured
};

/// What a pass found of the tokens in a range of keys.
struct Findings {
  uint64_t above;   // the amount of those above it
  uint64_t inside;  // the amount of those in it
  bool listed;      // they are the candidates; if not, they are too many, and are in a histogram
};

/// Row describes the passes. Each leaves what it finds here.
struct Part {
  Ids ids;
  Tables tables;
  Window window;
  Candidates candidates;
  float max = 0;
  bool has_nan = false;
  Findings findings{};

  [[nodiscard]] int32_t first_block() const { return ids.begin / kBlock; }
  [[nodiscard]] int32_t end_block() const { return core::ceil_div(ids.end, kBlock); }
  [[nodiscard]] SOFTLY_INLINE const float* read(int32_t block) { return window.read(block * kBlock, kBlock); }

  void find_maxima() {
    Floats canary{};
    max = kMinusInfinity;
    for (int32_t block = first_block(), end = end_block(); block < end; ++block) {
      tables.maxima[block] = block_max(read(block), canary);
      max = larger(tables.maxima[block], max);
    }
    has_nan = __builtin_isnan(fold(canary, Add{})[0]);
  }

  template <class Measure>
  void measure_from(const Measure& measure, RankKey least) {
    const Bar bar(least);
    findings.above = 0;
    for (int32_t block = first_block(), end = end_block(); block < end; ++block)
      measure_block(measure, bar, block);
  }

  template <class Measure>
  void examine(const Measure& measure, Range range) {
    const Bar low(range.low);
    const Bar past(range.high + 1);
    findings = {0, 0, true};
    candidates.size = 0;
    for (int32_t block = first_block(), end = end_block(); block < end; ++block) {
      tables.sums[block] = 0;
      if (tables.maxima[block] < low.for_block(block)) continue;
      measure_block(measure, past, block);
      if (candidates.size + kBlock > candidates.capacity) spill(measure, range);
      candidates.add_between(low, past, block, read(block));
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

  void poll(Range range, int poll_bits) {
    Candidates list = candidates;  // a copy that no store can change
    list.size = 0;
    for (int32_t run = ids.begin >> poll_bits; run << poll_bits < ids.end; ++run) {
      const int32_t id = polled_token(run, poll_bits);
      if (id >= ids.begin && id < ids.end)
        list.offer(*window.read(id, 1), id, range);  // no range holds a NaN
    }
    candidates.size = list.size;
    findings.listed = true;
  }

 private:
  template <class Measure>
  SOFTLY_INLINE void measure_block(const Measure& measure, const Bar& bar, int32_t block) {
    uint64_t amount = 0;
    if (tables.maxima[block] >= bar.for_block(block) && !measure.ignores(tables.maxima[block])) {
      alignas(tuning::kCacheLine) float passing[kBlock];
      if (bar.splits(block)) bar.filter(block, read(block), passing);
      amount = measure.of_block(bar.splits(block) ? passing : read(block), bar.for_block(block));
    }
    tables.sums[block] = amount;
    findings.above += amount;
  }
};

static_assert(sizeof(Part) <= kPartStateBytes);

}  // namespace softly::cpu::SOFTLY_ISA::sampling
