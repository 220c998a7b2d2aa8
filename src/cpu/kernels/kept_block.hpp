// A staged block whose rows may each keep only a span of their positions. It touches no array outside them.
#pragma once

#include "core/row_options.hpp"
#include "cpu/kernels/factor.hpp"
#include "cpu/kernels/staging.hpp"
#include "cpu/needs.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// All the lines that it is given have the plan's pitch.
template <class W>
class KeptBlock {
 public:
  /// `spans` has room for the block's rows.
  KeptBlock(const core::Problem& problem, const Plan& plan, const Block& block, core::Span* spans)
      : problem_(problem),
        block_(block),
        across_(plan.across),
        looks_ahead_(plan.strategy != Strategy::long_rows || problem.axis_rank > 1),
        pitch_(plan.pitch),
        spans_(has_spans(problem) ? spans : nullptr) {
    if (!spans_) return;
    const auto inside = [&](int64_t position) {
      return position < block.first ? 0 : smaller(position - block.first, block.count);
    };
    for (int64_t r = 0; r < block.rows; ++r) {
      const core::Span span = core::kept_span(problem, block.row + r);
      spans_[r] = {inside(span.begin), inside(span.end)};
    }
  }

  /// Copies the spans of an operand. What lies outside them in `lines` is then arbitrary.
  [[gnu::noinline]] void gather(core::Operand operand, W* lines) const {
    if (!is_worked_in<W>(problem_.array[operand])) return convert(operand, lines, [](int64_t) { return 1; });
    for_each_run([&](int64_t r, int64_t rows, core::Span span) {
      for_each_patch_of(operand, r, rows, span, [&](const Patch& patch) {
        with_elements<W>(problem_.array[operand], [&](const auto* data) {
          gather_patch(data + patch.offset, patch, Lines<W>{lines, pitch_}, looks_ahead_);
        });
      });
    });
  }

  /// Where update() can read an operand: where it lies, if that is one line of W, and else in `lines`.
  [[nodiscard]] const W* view(core::Operand operand, W* lines) const {
    const core::Array& array = problem_.array[operand];
    if (across_ || block_.rows > 1 || core::size_of(array.dtype) != sizeof(W) ||
        !problem_.contiguous_rows(operand)) {
      gather(operand, lines);
      return lines;
    }
    return static_cast<const W*>(array.data) + problem_.row_offset(operand, block_.row) + block_.first;
  }

  /// Gathers any float type, one element at a time. Finite values are multiplied by factor_of(row) while
  /// they are doubles, and stay finite.
  template <class FactorOf>
  void convert(core::Operand operand, W* lines, FactorOf factor_of) const {
    for (int64_t r = 0; r < block_.rows; ++r) {
      const int64_t start = problem_.row_offset(operand, block_.row + r);
      const double multiplier = factor_of(block_.row + r);
      for (int64_t p = span(r).begin; p < span(r).end; ++p) {
        const double value = core::read_real(problem_.array[operand],
                                             start + problem_.element_offset(operand, block_.first + p));
        lines[index(r, p)] =
            __builtin_isfinite(value) ? saturated<W>(saturate(value * multiplier)) : W(value);
      }
    }
  }

  /// Fills the spans of `lines` with change(numbers, a vector from each of `views`), where each lane of
  /// `numbers` has numbers_of(that lane's row). A view may be `lines` itself.
  template <class NumbersOf, class Change, class... Views>
  [[gnu::flatten]] void update(W* lines, NumbersOf numbers_of, Change change, const Views*... views) const {
    const int64_t step = across_ ? pitch_ : kLanes<W>;
    for (int64_t r = 0; r < block_.rows; r += across_ ? kLanes<W> : 1) {
      const auto numbers = across_ ? in_lanes(block_.row + r, block_.rows - r, numbers_of)
                                   : splat_each(numbers_of(block_.row + r));
      const core::Span kept = across_ ? core::Span{0, block_.count} : span(r);
      const int64_t end = index(r, kept.end);
      int64_t i = index(r, kept.begin);
      for (; i + step <= end; i += step)
        store(lines + i, Whole{}, change(numbers, load(views + i, Whole{})...));
      if (const First tail{int(end - i)}; tail.count > 0)
        store(lines + i, tail, change(numbers, load(views + i, tail)...));
    }
  }

  /// Puts `value` outside the spans, and wherever kWhere is false.
  [[gnu::noinline]] void exclude(W* lines, W value) const {
    for_each_run([&](int64_t r, int64_t rows, core::Span span) {
      fill(lines + index(r, 0), rows, span.begin, value);
      fill(lines + index(r, span.end), rows, block_.count - span.end, value);
      if (!problem_.has(core::kWhere)) return;
      const auto* const flags = static_cast<const uint8_t*>(problem_.array[core::kWhere].data);
      for_each_patch_of(core::kWhere, r, rows, span,
                        [&](const Patch& patch) { mask_patch(flags + patch.offset, patch, lines, value); });
    });
  }

 private:
  [[nodiscard]] core::Span span(int64_t r) const { return spans_ ? spans_[r] : core::Span{0, block_.count}; }
  [[nodiscard]] int64_t index(int64_t r, int64_t p) const {
    return across_ ? p * pitch_ + r : r * pitch_ + p;
  }

  /// Calls visit(first row, rows, span) for each run of rows that have the same span, in order.
  template <class Visit>
  SOFTLY_INLINE void for_each_run(Visit visit) const {
    for (int64_t r = 0, end = 0; r < block_.rows; r = end) {
      const core::Span kept = span(r);
      end = spans_ ? r + 1 : block_.rows;
      while (end < block_.rows && spans_[end].begin == kept.begin && spans_[end].end == kept.end) ++end;
      visit(r, end - r, kept);
    }
  }

  template <class Visit>
  SOFTLY_INLINE void for_each_patch_of(core::Operand operand, int64_t r, int64_t rows, core::Span span,
                                       Visit visit) const {
    const Block part{block_.row + r, rows, block_.first + span.begin, span.end - span.begin};
    for_each_patch(problem_, operand, part, across_, [&](Patch patch) {
      patch.line += across_ ? span.begin : r;
      patch.column += across_ ? r : span.begin;
      visit(patch);
    });
  }

  void fill(W* corner, int64_t rows, int64_t positions, W value) const {
    if (positions == 0) return;
    for (int64_t line = 0; line < (across_ ? positions : rows); ++line) {
      sweep(Along<W>{}, Write<Constant<W>, W>{{value}, corner + line * pitch_, across_ ? rows : positions});
    }
  }

  void mask_patch(const uint8_t* flags, const Patch& patch, W* lines, W value) const {
    const int64_t columns = patch.columns;
    const int64_t stride = patch.column_stride;
    for (int64_t line = 0; line < patch.lines; ++line) {
      const uint8_t* const keep = flags + line * patch.line_stride;
      W* const data = lines + (patch.line + line) * pitch_ + patch.column;
      int64_t i = 0;
      for (; stride == 1 && i + kLanes<W> <= columns; i += kLanes<W>) {
        store(data + i, Whole{}, select_by_flags(keep + i, load(data + i, Whole{}), splat(value)));
      }
      for (; i < columns; ++i) {
        const W choices[] = {value, data[i]};  // a branch on a mask is often mispredicted
        data[i] = choices[keep[i * stride] != 0];
      }
    }
  }

  const core::Problem& problem_;
  Block block_;
  bool across_;
  bool looks_ahead_;  // long rows of one axis have a Lookahead instead
  int64_t pitch_;
  core::Span* spans_;  // counted from the block's first position; null if every row is whole
};

}  // namespace softly::cpu::SOFTLY_ISA
