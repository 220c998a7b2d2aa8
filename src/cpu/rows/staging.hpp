// Copies any block of an array, with any strides, to and from lines of the working type.
#pragma once

#include "core/problem.hpp"
#include "cpu/rows/passes.hpp"
#include "cpu/softmax/plan.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// `count` elements from position `first` on, in each of `rows` rows. A staged block has a line for each row,
/// or for each position if lanes run across rows.
struct Tile {
  int64_t row;
  int64_t rows;
  int64_t first;
  int64_t count;
};

/// A rectangle of a block that is evenly spaced in the array.
struct Rect {
  int64_t offset;  // in the array
  int64_t line;    // in the staged block
  int64_t column;
  int64_t lines;
  int64_t columns;
  int64_t line_stride;  // in the array
  int64_t column_stride;
};

/// A block of an operand with contiguous rows, where it lies.
template <class T>
SOFTLY_INLINE Lines<T> lines_in_place(const core::RowProblem& problem, core::Operand operand,
                                      const Tile& tile) {
  return {static_cast<T*>(problem.array[operand].data) + problem.row_offset(operand, tile.row) + tile.first,
          problem.dims[1].stride[operand]};
}

/// How many of the `wanted` steps from `index` on stay in one run of `dim`, the fastest of its group.
SOFTLY_INLINE int64_t even_steps(const core::Dim& dim, int64_t index, int64_t wanted) {
  if (index + wanted <= dim.extent) return wanted;
  return smaller(wanted, dim.extent - index % dim.extent);
}

template <class Visit>
SOFTLY_INLINE void for_each_rect(const core::RowProblem& problem, core::Operand operand, const Tile& tile,
                                 bool across, Visit visit) {
  const core::Dim& batch = problem.dims[problem.axis_rank];
  const core::Dim& axis = problem.dims[0];
  for (int64_t r = 0, rows = 0; r < tile.rows; r += rows) {
    rows = even_steps(batch, tile.row + r, tile.rows - r);
    const int64_t start = problem.row_offset(operand, tile.row + r);
    for (int64_t p = 0, count = 0; p < tile.count; p += count) {
      count = tile.count == 1 ? 1 : even_steps(axis, tile.first + p, tile.count - p);
      const int64_t offset = start + problem.element_offset(operand, tile.first + p);
      visit(across ? Rect{offset, p, r, count, rows, axis.stride[operand], batch.stride[operand]}
                   : Rect{offset, r, p, rows, count, batch.stride[operand], axis.stride[operand]});
    }
  }
}

/// Whether an array's elements load straight into vectors of W.
template <class W>
SOFTLY_INLINE bool is_worked_in(const core::Array& array) {
  return (array.dtype == Dtype::f64) == std::is_same_v<W, double>;
}

/// Calls `function` with the array's data as a pointer to its type, which is one that is worked on in W.
template <class W, class Function>
SOFTLY_INLINE void with_elements(const core::Array& array, Function function) {
  if constexpr (std::is_same_v<W, float>) {
    if (array.dtype == Dtype::f16) return function(static_cast<F16*>(array.data));
    if (array.dtype == Dtype::bf16) return function(static_cast<Bf16*>(array.data));
  }
  function(static_cast<W*>(array.data));
}

template <class T>
SOFTLY_INLINE int64_t lines_to_prefetch(const Rect& rect) {
  return tuning::kPrefetchLines + uint32_t{tuning::kPrefetchBytes / sizeof(T)} / uint32_t(rect.columns);
}

template <class T>
void gather_rect(const T* from, const Rect& rect, Lines<Work<T>> to) {
  constexpr int kStep = kLanes<T>;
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

template <class T>
void scatter_rect(Lines<Work<T>> from, const Rect& rect, T* to, bool stream) {
  using W = Work<T>;
  constexpr int kStep = kLanes<T>;
  const int64_t columns = rect.columns;
  const int64_t lines_ahead = lines_to_prefetch<T>(rect);
  stream = stream && columns * int64_t{sizeof(T)} >= tuning::kShortestStreamBytes;
  for (int64_t line = 0; line < rect.lines; ++line) {
    const Lines<W> source = from.at(rect.line + line, rect.column);
    const Lines<T> target = Lines<T>{to, rect.line_stride}.at(line);
    if (rect.column_stride == 1) {
      const int64_t ahead = lines_ahead * target.pitch;
      Write<Lines<W>, T> write{source, target.data, columns};
      if (stream) {
        if (reinterpret_cast<uintptr_t>(target.data) % tuning::kCacheLine != 0) {
          target.prefetch(0, ahead);
          target.prefetch(columns - 1, ahead);
        }
        write.align();
        write.streams = true;
        sweep(Along<W>{}, write);
      } else {
        target.prefetch(columns - 1, ahead);
        sweep(Along<W>{}, write, Prefetch<Lines<T>>{target, columns, ahead});
      }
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

/// Copies `lines` to a block of an operand.
template <class W>
[[gnu::noinline]] void scatter(const core::RowProblem& problem, core::Operand operand, const Tile& tile,
                               bool across, Lines<W> lines, bool stream) {
  for_each_rect(problem, operand, tile, across, [&](const Rect& rect) {
    with_elements<W>(problem.array[operand],
                     [&](auto* data) { scatter_rect(lines, rect, data + rect.offset, stream); });
  });
}

/// Rounds to the neighbour whose last bit is odd, after which rounding to 16 bits is as if it were the first.
SOFTLY_INLINE float round_to_odd(double value) {
  const auto nearest = float(value);
  const auto bits = __builtin_bit_cast(uint32_t, nearest);
  if (nearest == value || __builtin_isnan(value)) return nearest;
  return __builtin_bit_cast(float, (bits - uint32_t{__builtin_fabs(nearest) > __builtin_fabs(value)}) | 1);
}

/// Writes one value for each of `rows` rows to an operand of any float type.
template <class W>
[[gnu::noinline]] void scatter_per_row(const core::RowProblem& problem, core::Operand operand, int64_t row,
                                       int64_t rows, W* values) {
  const core::Array& array = problem.array[operand];
  if (is_worked_in<W>(array))
    return scatter<W>(problem, operand, {row, rows, 0, 1}, true, {values, 0}, false);
  for (int64_t r = 0; r < rows; ++r) {
    const int64_t offset = problem.row_offset(operand, row + r);
    if constexpr (std::is_same_v<W, float>) {
      static_cast<double*>(array.data)[offset] = values[r];
    } else {
      const float value = array.dtype == Dtype::f32 ? float(values[r]) : round_to_odd(values[r]);
      with_elements<float>(array, [&](auto* data) { store(data + offset, First{1}, splat(value)); });
    }
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
