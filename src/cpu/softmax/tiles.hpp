// Finds a tile in a pass's arrays, whatever their strides, and writes results to them.
#pragma once

#include "cpu/rows/staging.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// A tile of an operand with contiguous rows, where it lies.
template <class T>
SOFTLY_INLINE Lines<T> lines_in_place(const core::RowProblem& problem, core::Operand operand,
                                      const Tile& tile) {
  return {static_cast<T*>(problem.array[operand].data) + problem.row_offset(operand, tile.row) + tile.first,
          problem.dims[1].stride[operand]};
}

/// How many of the `wanted` steps from `index` on come before `dim` wraps around, and so have its stride. It
/// is the fastest dim of the rows, or of the positions in a row.
SOFTLY_INLINE int64_t even_steps(const core::Dim& dim, int64_t index, int64_t wanted) {
  if (index + wanted <= dim.extent) return wanted;
  return smaller(wanted, dim.extent - index % dim.extent);
}

/// Calls visit(rect) for rectangles that cover the tile. One is enough unless some of the axes do not merge.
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

/// Copies `lines` to a tile of an operand.
template <class W>
[[gnu::noinline]] void scatter(const core::RowProblem& problem, core::Operand operand, const Tile& tile,
                               bool across, Lines<W> lines, bool stream) {
  for_each_rect(problem, operand, tile, across, [&](const Rect& rect) {
    with_elements<W>(problem.array[operand],
                     [&](auto* data) { scatter_rect(lines, rect, data + rect.offset, stream); });
  });
}

/// Rounds to odd: an inexact value goes to the neighbour whose last bit is 1. Rounding that to 16 bits then
/// gives what one rounding of the double would.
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

/// Writes a gradient's totals if they are wanted. Lane 0 is `row`, and `rows` counts those from it on.
template <class Op>
SOFTLY_INLINE void record_totals(const core::RowProblem& problem, int64_t row, int64_t rows,
                                 const typename Op::State& state) {
  using W = typename Op::W;
  if constexpr (!Op::kNeedsMax && !Op::kOneResult) {
    if (!problem.has(core::kTotal)) return;
    W totals[kLanes<W>];
    store(totals, Whole{}, state.sums.at[0]);
    scatter_per_row(problem, core::kTotal, row, smaller<int64_t>(rows, kLanes<W>), totals);
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
