// Copies and changes a tile whose rows may each keep only a span of their positions, as `lengths`, `causal`
// and `window` ask. It reads no array outside the spans.
#pragma once

#include "core/row_options.hpp"
#include "cpu/rows/factor.hpp"
#include "cpu/rows/needs.hpp"
#include "cpu/softmax/plan.hpp"
#include "cpu/softmax/tiles.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// A source of one value.
template <class W>
struct Constant {
  W value;

  [[nodiscard]] SOFTLY_INLINE Vec<W> get(int64_t /*offset*/, auto /*mask*/) const { return splat(value); }
};

/// Each `lines` below is a slot of scratch memory, with the plan's pitch.
template <class W>
class MaskedTile {
 public:
  using View = Lines<const W>;

  /// `spans` has room for the tile's rows.
  MaskedTile(const core::RowProblem& problem, const SoftmaxPlan& plan, const Tile& tile, core::Span* spans)
      : problem_(problem),
        tile_(tile),
        across_(plan.across),
        numbers_vary_(problem.has(core::kScale) || problem.has(core::kBiasScale) ||
                      (problem.is_gradient() && !problem.from_result())),
        pitch_(plan.pitch),
        spans_(has_spans(problem) ? spans : nullptr) {
    if (!spans_) return;
    const auto inside = [&](int64_t position) {
      return position < tile.first ? 0 : smaller(position - tile.first, tile.count);
    };
    for (int64_t r = 0; r < tile.rows; ++r) {
      const core::Span span = core::kept_span(problem, tile.row + r);
      spans_[r] = {inside(span.begin), inside(span.end)};
    }
  }

  /// Copies the spans of an operand. What lies outside them in `lines` is then arbitrary.
  [[gnu::noinline]] void gather(core::Operand operand, W* lines) const {
    if (!is_worked_in<W>(problem_.array[operand])) return convert(operand, lines, [](int64_t) { return 1; });
    with_elements<W>(problem_.array[operand], [&]<class T>(T* data) {
      if (lies_in_lines(operand)) {
        const auto no_numbers = [](int64_t /*row*/) { return Scalars<W, 1>{}; };
        const auto copy = [](const Bundle<W, 1>& /*numbers*/, Vec<W> v) { return v; };
        return update_rows(lines, no_numbers, copy, lines_in_place<const T>(problem_, operand, tile_));
      }
      for_each_span([&](int64_t r, int64_t rows, core::Span span) {
        for_each_rect_of(operand, r, rows, span, [&](const Rect& rect) {
          gather_rect(data + rect.offset, rect, Lines<W>{lines, pitch_});
        });
      });
    });
  }

  [[nodiscard]] View view(const W* lines) const { return {lines, pitch_}; }

  /// An operand where it lies, if that is in lines of W, and else gathered in `lines`.
  [[nodiscard]] View view(core::Operand operand, W* lines) const {
    if (core::size_of(problem_.array[operand].dtype) == sizeof(W) && lies_in_lines(operand)) {
      return lines_in_place<const W>(problem_, operand, tile_);
    }
    gather(operand, lines);
    return view(lines);
  }

  /// Gathers any float type, one element at a time. Finite values are multiplied by factor_of(row) while
  /// they are doubles, and stay finite.
  template <class FactorOf>
  void convert(core::Operand operand, W* lines, FactorOf factor_of) const {
    for (int64_t r = 0; r < tile_.rows; ++r) {
      const int64_t start = problem_.row_offset(operand, tile_.row + r);
      const double multiplier = factor_of(tile_.row + r);
      for (int64_t p = span(r).begin; p < span(r).end; ++p) {
        const double value = core::read_real(problem_.array[operand],
                                             start + problem_.element_offset(operand, tile_.first + p));
        lines[index(r, p)] =
            __builtin_isfinite(value) ? saturated<W>(saturate(value * multiplier)) : W(value);
      }
    }
  }

  /// Fills the spans of `lines` with change(numbers, a vector from each of `views`), where each lane of
  /// `numbers` has numbers_of(that lane's row). A view may be `lines` itself.
  template <class NumbersOf, class Change, class... Views>
  [[gnu::flatten]] void update(W* lines, NumbersOf numbers_of, Change change, Views... views) const {
    if (!across_) return update_rows(lines, numbers_of, change, views...);
    for (int64_t r = 0; r < tile_.rows; r += kLanes<W>) {
      const auto numbers = in_lanes(tile_.row + r, numbers_vary_ ? tile_.rows - r : 1, numbers_of);
      for (int64_t i = r; i < tile_.count * pitch_; i += pitch_) {
        store(lines + i, Whole{}, change(numbers, views.get(i, Whole{})...));
      }
    }
  }

  /// Puts `value` outside the spans, and wherever kWhere is false.
  [[gnu::noinline]] void exclude(W* lines, W value) const {
    if (spans_) across_ ? exclude_from_columns(lines, value) : exclude_from_rows(lines, value);
    if (!problem_.has(core::kWhere)) return;
    const auto* const flags = static_cast<const uint8_t*>(problem_.array[core::kWhere].data);
    for_each_span([&](int64_t r, int64_t rows, core::Span span) {
      for_each_rect_of(core::kWhere, r, rows, span,
                       [&](const Rect& rect) { mask_rect(flags + rect.offset, rect, lines, value); });
    });
  }

 private:
  [[nodiscard]] bool lies_in_lines(core::Operand operand) const {
    return !across_ && problem_.contiguous_rows(operand) &&
           (tile_.rows == 1 || (problem_.evenly_spaced >> operand & 1) != 0 ||
            even_steps(problem_.dims[1], tile_.row, tile_.rows) == tile_.rows);
  }

  template <class NumbersOf, class Change, class... Views>
  [[gnu::flatten]] void update_rows(W* lines, NumbersOf numbers_of, Change change, Views... views) const {
    const MaskedTile self = *this;  // which the stores below cannot change
    auto numbers = splat_each(numbers_of(tile_.row));
    for (int64_t r = 0; r < self.tile_.rows; ++r, lines += self.pitch_) {
      if (self.numbers_vary_ && r > 0) numbers = splat_each(numbers_of(tile_.row + r));
      auto [i, end] = self.span(r);
      for (; i + kLanes<W> <= end; i += kLanes<W>) {
        store(lines + i, Whole{}, change(numbers, views.at(r).get(i, Whole{})...));
      }
      if (const First tail{int(end - i)}; tail.count > 0) {
        // A partial store is slow, and a line ends in a whole vector.
        const Vec<W> v = change(numbers, views.at(r).get(i, tail)...);
        i + kLanes<W> <= self.pitch_ ? store(lines + i, Whole{}, v) : store(lines + i, tail, v);
      }
    }
  }

  void exclude_from_rows(W* lines, W value) const {
    const MaskedTile self = *this;
    for (int64_t r = 0; r < self.tile_.rows; ++r, lines += self.pitch_) {
      const auto [begin, end] = self.spans_[r];
      int64_t i = 0;
      for (; i + kLanes<W> <= begin; i += kLanes<W>) store(lines + i, Whole{}, splat(value));
      if (i < begin)
        store(lines + i, Whole{}, select_first(begin - i, splat(value), load(lines + i, Whole{})));
      if (end == self.tile_.count) continue;
      i = end & -kLanes<W>;
      store(lines + i, Whole{}, select_first(end - i, load(lines + i, Whole{}), splat(value)));
      while ((i += kLanes<W>) < self.tile_.count) store(lines + i, Whole{}, splat(value));
    }
  }

  void exclude_from_columns(W* lines, W value) const {
    for_each_span([&](int64_t r, int64_t rows, core::Span span) {
      const core::Span both_sides[] = {{0, span.begin}, {span.end, tile_.count}};
      for (const core::Span outside : both_sides) {
        for (int64_t p = outside.begin; p < outside.end; ++p) {
          sweep(Along<W>{}, Write<Constant<W>, W>{{value}, lines + index(r, p), rows});
        }
      }
    });
  }

  [[nodiscard]] core::Span span(int64_t r) const { return spans_ ? spans_[r] : core::Span{0, tile_.count}; }
  [[nodiscard]] int64_t index(int64_t r, int64_t p) const {
    return across_ ? p * pitch_ + r : r * pitch_ + p;
  }

  /// Calls visit(first row, rows, span) for each range of rows that have the same span, in order.
  template <class Visit>
  SOFTLY_INLINE void for_each_span(Visit visit) const {
    for (int64_t r = 0, end = 0; r < tile_.rows; r = end) {
      const core::Span kept = span(r);
      end = spans_ ? r + 1 : tile_.rows;
      while (end < tile_.rows && spans_[end].begin == kept.begin && spans_[end].end == kept.end) ++end;
      visit(r, end - r, kept);
    }
  }

  template <class Visit>
  SOFTLY_INLINE void for_each_rect_of(core::Operand operand, int64_t r, int64_t rows, core::Span span,
                                      Visit visit) const {
    const Tile kept{tile_.row + r, rows, tile_.first + span.begin, span.end - span.begin};
    for_each_rect(problem_, operand, kept, across_, [&](Rect rect) {
      rect.line += across_ ? span.begin : r;
      rect.column += across_ ? r : span.begin;
      visit(rect);
    });
  }

  void mask_rect(const uint8_t* flags, const Rect& rect, W* lines, W value) const {
    const int64_t columns = rect.columns;
    const int64_t stride = rect.column_stride;
    for (int64_t line = 0; line < rect.lines; ++line) {
      const uint8_t* const keep = flags + line * rect.line_stride;
      W* const data = lines + (rect.line + line) * pitch_ + rect.column;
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

  const core::RowProblem& problem_;
  Tile tile_;
  bool across_;
  bool numbers_vary_;  // from row to row
  int64_t pitch_;
  core::Span* spans_;  // counted from the tile's first position; null if every row is whole
};

}  // namespace softly::cpu::SOFTLY_ISA
