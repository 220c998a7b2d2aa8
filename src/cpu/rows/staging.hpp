// Staging: copies elements of any type and stride into lines of the working type, and copies results back.
#pragma once

#include "core/problem.hpp"
#include "cpu/rows/passes.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// The elements that are staged in the cache together: `count` of them from position `first` on, in each of
/// `rows` rows from `row` on. The copy has a line for each row, or for each position if lanes run across
/// rows.
struct Tile {
  int64_t row;
  int64_t rows;
  int64_t first;
  int64_t count;

  bool operator==(const Tile&) const = default;
};

/// A rectangle within a tile, whose elements an offset and two strides reach in the array.
struct Rect {
  int64_t offset;  // in the array
  int64_t line;    // in the staged copy
  int64_t column;
  int64_t lines;
  int64_t columns;
  int64_t line_stride;  // in the array
  int64_t column_stride;
};

/// Calls `function` with the array's data as a pointer to its type, which is one that is worked on in W.
template <class W, class Function>
SOFTLY_INLINE void with_elements(const core::Array& array, Function function) {
  if constexpr (std::is_same_v<W, float>) {
    if (array.dtype == Dtype::f16) return function(static_cast<F16*>(array.data));
    if (array.dtype == Dtype::bf16) return function(static_cast<Bf16*>(array.data));
  }
  function(static_cast<W*>(array.data));
}

/// How many lines ahead a copy prefetches.
template <class T>
SOFTLY_INLINE int64_t lines_to_prefetch(const Rect& rect) {
  return tuning::kPrefetchLines + uint32_t{tuning::kPrefetchBytes / sizeof(T)} / uint32_t(rect.columns);
}

/// Where a rectangle's columns are what lies adjacent in the array, it calls visit(line, column, lines) for
/// each square of vectors that a transposition should move. It takes those off the rectangle, and gives how
/// far into the array the rest starts.
template <class T, class Visit>
SOFTLY_INLINE int64_t take_squares(Rect& rect, Visit visit) {
  constexpr int kStep = kLanes<T>;
  if (rect.line_stride != 1 || rect.column_stride == 1 || 4 * rect.lines <= kStep) return 0;
  const int64_t whole = rect.columns / kStep * kStep;
  for (int64_t column = 0; column < whole; column += kStep) {
    for (int64_t line = 0; line < rect.lines; line += kStep)
      visit(line, column, int(smaller<int64_t>(kStep, rect.lines - line)));
  }
  rect.column += whole;
  rect.columns -= whole;
  return whole * rect.column_stride;
}

/// `from` points to the rectangle's first element, and `to` to the staged tile's.
template <class T>
[[gnu::flatten]] void gather_rect(const T* from, Rect rect, Lines<Work<T>> to) {
  constexpr int kStep = kLanes<T>;
  from += take_squares<T>(rect, [&](int64_t line, int64_t column, int lines) {
    Vec<T> square[kStep];
    for_each_index<kStep>([&](int i) {
      const T* const first = from + (column + i) * rect.column_stride + line;
      square[i] = lines == kStep ? load(first, Whole{}) : load(first, First{lines});
    });
    transpose(square);
    for_each_index<kStep>([&](int i) {
      if (i < lines) store(to.at(rect.line + line + i, rect.column + column).data, Whole{}, square[i]);
    });
  });
  if (rect.columns == 0) return;
  const int64_t columns = rect.columns;
  const int64_t lines_ahead = lines_to_prefetch<T>(rect);
  const int64_t whole = columns / kStep * kStep;
  const First tail{int(columns - whole)};
  // A partial store is slow, so a tail spills into columns that are yet to be filled if the line has room.
  const bool room = rect.column + whole + kStep <= to.pitch;
  for (int64_t line = 0; line < rect.lines; ++line) {
    const Lines<const T> source = Lines<const T>{from, rect.line_stride}.at(line);
    Work<T>* const target = to.at(rect.line + line, rect.column).data;
    if (rect.column_stride == 1) {
      const int64_t ahead = lines_ahead * source.pitch;
      for (int64_t i = 0; i < whole; i += kStep) {
        source.prefetch(i, ahead);
        store(target + i, Whole{}, source.get(i, Whole{}));
      }
      source.prefetch(columns - 1, ahead);
      if (tail.count == 0) continue;
      const Vec<T> v = source.get(whole, tail);
      room ? store(target + whole, Whole{}, v) : store(target + whole, tail, v);
    } else if constexpr (sizeof(T) > 2) {
      for (int64_t i = 0; i < columns; ++i) target[i] = source.data[i * rect.column_stride];
    } else {
      for (int64_t i = 0; i < columns; i += kStep) {
        const int count = int(smaller<int64_t>(kStep, columns - i));
        Halves v{};
        for (int lane = 0; lane < count; ++lane)
          v[lane] = uint16_t(source.data[(i + lane) * rect.column_stride]);
        count == kStep ? store(target + i, Whole{}, widen<T>(v)) : store(target + i, tail, widen<T>(v));
      }
    }
  }
}

/// Writes the first `columns` values of `source` to a line in memory, and prefetches what is to be written
/// `ahead` elements further on. With `stream`, a line that is long enough gets non-temporal stores.
template <class Source, class T, class... Passes>
SOFTLY_INLINE void write_line(const Source& source, Lines<T> target, int64_t columns, int64_t ahead,
                              bool stream, Passes&&... beside) {
  Write<Source, T> write{source, target.data, columns};
  if (stream && columns * int64_t{sizeof(T)} >= tuning::kShortestStreamBytes) {
    if (reinterpret_cast<uintptr_t>(target.data) % kCacheLine != 0) {
      target.prefetch(0, ahead);
      target.prefetch(columns - 1, ahead);
    }
    write.align();
    write.streams = true;
    sweep(Along<Work<T>>{}, write, beside...);
  } else {
    target.prefetch(columns - 1, ahead);
    sweep(Along<Work<T>>{}, write, Prefetch<Lines<T>>{target, columns, ahead}, beside...);
  }
}

/// The reverse of gather_rect().
template <class T>
[[gnu::flatten]] void scatter_rect(Lines<Work<T>> from, Rect rect, T* to, bool stream) {
  using W = Work<T>;
  constexpr int kStep = kLanes<T>;
  to += take_squares<T>(rect, [&](int64_t line, int64_t column, int lines) {
    Vec<T> square[kStep];
    for_each_index<kStep>([&](int i) {
      square[i] = load(from.at(rect.line + line + smaller(i, lines - 1), rect.column + column).data, Whole{});
    });
    transpose(square);
    for_each_index<kStep>([&](int i) {
      T* const first = to + (column + i) * rect.column_stride + line;
      lines == kStep ? store(first, Whole{}, square[i]) : store(first, First{lines}, square[i]);
    });
  });
  if (rect.columns == 0) return;
  const int64_t columns = rect.columns;
  const int64_t lines_ahead = lines_to_prefetch<T>(rect);
  for (int64_t line = 0; line < rect.lines; ++line) {
    const Lines<W> source = from.at(rect.line + line, rect.column);
    const Lines<T> target = Lines<T>{to, rect.line_stride}.at(line);
    if (rect.column_stride == 1) {
      write_line(source, target, columns, lines_ahead * target.pitch, stream);
    } else if constexpr (sizeof(T) > 2) {
      for (int64_t i = 0; i < columns; ++i) target.data[i * rect.column_stride] = source.data[i];
    } else {
      for (int64_t i = 0; i < columns; i += kStep) {
        const int count = int(smaller<int64_t>(kStep, columns - i));
        const Halves v = narrow<T>(count == kStep ? source.get(i, Whole{}) : source.get(i, First{count}));
        for (int lane = 0; lane < count; ++lane) target.data[(i + lane) * rect.column_stride] = T(v[lane]);
      }
    }
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
