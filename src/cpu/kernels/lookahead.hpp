// Asks for the memory of a block that is soon to be staged, a little at a time during the arithmetic on
// another. Staging would otherwise wait for it all at once, with nothing to do meanwhile.
#pragma once

#include "core/row_options.hpp"
#include "cpu/kernels/staging.hpp"

namespace softly::cpu::SOFTLY_ISA {

class Lookahead {
 public:
  /// `block` is part of one row, or empty.
  [[gnu::noinline]] void aim(const core::Problem& problem, const Block& block) {
    count_ = 0;
    if (block.count == 0) return;
    const core::Span span = core::kept_span(problem, block.row);
    const int64_t first = larger(span.begin, block.first);
    elements_ = smaller(span.end, block.first + block.count) - first;
    for (const core::Operand operand : kStreams) {
      if (!problem.has(operand) || !problem.contiguous_rows(operand)) continue;
      const int64_t size = core::size_of(problem.array[operand].dtype);
      runs_[count_++] = {problem.array[operand].data, (problem.row_offset(operand, block.row) + first) * size,
                         size};
    }
  }

  /// Asks for `count` elements of each array, from the kept part's element `first` on.
  SOFTLY_INLINE void expect(int64_t first, int64_t count) const {
    const int64_t end = smaller(first + count, elements_);
    for (int r = 0; r < count_; ++r) {
      const Run& run = runs_[r];
      for (int64_t byte = first * run.size; byte < end * run.size; byte += tuning::kCacheLine) {
        prefetch(run.data, run.offset + byte);
      }
    }
  }

 private:
  static constexpr core::Operand kStreams[] = {core::kInput, core::kUpstream, core::kSource, core::kBias,
                                               core::kWhere};

  struct Run {
    const void* data;
    int64_t offset;  // in bytes
    int64_t size;    // of an element
  };

  Run runs_[std::extent_v<decltype(kStreams)>];
  int count_ = 0;
  int64_t elements_ = 0;
};

}  // namespace softly::cpu::SOFTLY_ISA
