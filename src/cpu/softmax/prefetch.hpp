// Software prefetch of the tile that is staged next, a little at a time during the arithmetic on this one.
// Staging would otherwise wait for all of its memory at once, with nothing to do meanwhile.
#pragma once

#include "core/row_options.hpp"
#include "cpu/rows/staging.hpp"

namespace softly::cpu::SOFTLY_ISA {

class RowPrefetcher {
 public:
  /// Sets the tile to prefetch, which may be empty. Its rows are taken to be evenly spaced, and their spans
  /// to move forwards.
  [[gnu::noinline]] void aim(const core::RowProblem& problem, const Tile& tile) {
    count_ = 0;
    if (tile.count == 0) return;
    core::Span span = core::kept_span(problem, tile.row);
    if (tile.rows > 1) span.end = core::kept_span(problem, tile.row + tile.rows - 1).end;
    const int64_t first = larger(span.begin, tile.first);
    elements_ = smaller(span.end, tile.first + tile.count) - first;
    for (const core::Operand operand : kInputs) {
      if (!problem.has(operand) || !problem.contiguous_rows(operand)) continue;
      const int64_t size = core::size_of(problem.array[operand].dtype);
      inputs_[count_++] = {problem.array[operand].data,
                           (problem.row_offset(operand, tile.row) + first) * size,
                           problem.dims[1].stride[operand] * size, size};
    }
  }

  /// Prefetches `count` elements of each array, from element `first` of the span on, in kRows of the tile's
  /// rows from `row` on.
  template <int kRows = 1>
  SOFTLY_INLINE void prefetch(int64_t row, int64_t first, int64_t count) const {
    const int64_t end = smaller(first + count, elements_);
    for (int r = 0; r < count_; ++r) {
      const Input& input = inputs_[r];
      for (int64_t byte = first * input.size; byte < end * input.size; byte += kCacheLine) {
#pragma GCC unroll 8
        for (int k = 0; k < kRows; ++k)
          prefetch_line(input.data, input.offset + (row + k) * input.pitch + byte);
      }
    }
  }

 private:
  static constexpr core::Operand kInputs[] = {core::kInput, core::kUpstream, core::kSource, core::kBias,
                                              core::kWhere};

  struct Input {
    const void* data;
    int64_t offset;  // in bytes, like the next two
    int64_t pitch;
    int64_t size;  // of an element
  };

  Input inputs_[std::extent_v<decltype(kInputs)>];
  int count_ = 0;
  int64_t elements_ = 0;
};

/// The same for a tile of columns, as a pass. It prefetches a vector at each visit, in the order of memory.
template <class W>
class ColumnPrefetcher {
 public:
  /// `tile` may be empty. Nothing is prefetched if the rows have spans, or the columns are not adjacent.
  SOFTLY_INLINE ColumnPrefetcher(const core::RowProblem& problem, const Tile& tile) {
    if (tile.rows == 0 || has_spans(problem) || problem.dims[problem.axis_rank].stride[core::kInput] != 1)
      return;
    const int64_t size = core::size_of(problem.array[core::kInput].dtype);
    data_ = problem.array[core::kInput].data;
    line_ = (problem.row_offset(core::kInput, tile.row) + problem.element_offset(core::kInput, tile.first)) *
            size;
    pitch_ = problem.dims[0].stride[core::kInput] * size;
    step_ = kLanes<W> * size;
    line_bytes_ = tile.rows * size;
  }

  SOFTLY_INLINE void visit(int64_t i, Whole /*mask*/) { visit_many<1>(i, 0); }

  template <int kCount>
  SOFTLY_INLINE void visit_many(int64_t /*i*/, int64_t /*step*/) {
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) prefetch_line(data_, line_ + offset_ + k * step_);
    offset_ += kCount * step_;
    if (offset_ < line_bytes_) return;
    offset_ = 0;
    line_ += pitch_;
  }

 private:
  static constexpr char kNothing = 0;

  const void* data_ = &kNothing;
  int64_t line_ = 0;  // in bytes, like the rest
  int64_t offset_ = 0;
  int64_t pitch_ = 0;
  int64_t step_ = 0;
  int64_t line_bytes_ = 0;
};

}  // namespace softly::cpu::SOFTLY_ISA
