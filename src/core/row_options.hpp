// Reads what the per-row options and the masks say about one row. Host and device code share it.
#pragma once

#include <cstring>

#include "core/problem.hpp"

namespace softly::core {

/// An element of any float type. It suits one value a row; whole rows have faster loads.
SOFTLY_INLINE double read_real(const Array& array, int64_t offset) {
  if (array.dtype == Dtype::f32) return static_cast<const float*>(array.data)[offset];
  if (array.dtype == Dtype::f64) return static_cast<const double*>(array.data)[offset];
  const uint32_t half = static_cast<const uint16_t*>(array.data)[offset];
  const uint32_t sign = (half & 0x8000) << 16;
  const uint32_t magnitude = half & 0x7fff;
  if (array.dtype == Dtype::f16 && magnitude < 0x400) return (sign != 0 ? -0x1p-24 : 0x1p-24) * magnitude;
  const uint32_t rebias = magnitude < 0x7c00 ? 0x38000000 : 0x70000000;
  const uint32_t bits = array.dtype == Dtype::bf16 ? half << 16 : sign | ((magnitude << 13) + rebias);
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/// An element of i32 or i64.
SOFTLY_INLINE int64_t read_count(const Array& array, int64_t offset) {
  return array.dtype == Dtype::i32 ? static_cast<const int32_t*>(array.data)[offset]
                                   : static_cast<const int64_t*>(array.data)[offset];
}

/// A row's value of an option: from its array if it has one, and otherwise `number`.
template <class AnyProblem>
SOFTLY_INLINE double row_real(const AnyProblem& problem, Operand operand, int64_t row, double number) {
  return problem.has(operand) ? read_real(problem.array[operand], problem.row_offset(operand, row)) : number;
}

/// The same for a count.
SOFTLY_INLINE int64_t row_count(const RowProblem& problem, Operand operand, int64_t row, int64_t number) {
  return problem.has(operand) ? read_count(problem.array[operand], problem.row_offset(operand, row)) : number;
}

/// Positions in a row, with 0 <= begin <= end <= length.
struct Span {
  int64_t begin;
  int64_t end;

  /// The intersection with the `count` positions from `first` on. If that is empty, it still lies among them.
  [[nodiscard]] SOFTLY_INLINE Span within(int64_t first, int64_t count) const {
    const auto clamp = [&](int64_t position) {
      return position < first ? first : position > first + count ? first + count : position;
    };
    return {clamp(begin), clamp(end)};
  }
};

/// What `lengths`, `causal` and `window` keep of a row. The rest must not be read.
SOFTLY_INLINE Span kept_span(const RowProblem& problem, int64_t row) {
  uint64_t begin = 0;
  const int64_t length = row_count(problem, kLengths, row, problem.lengths);
  uint64_t end = length < 0 ? 0 : length > problem.length ? problem.length : length;
  if (problem.causal) {
    const auto first_query = reinterpret_cast<intptr_t>(problem.array[kQuery].data);  // 0 except in a slab
    const int64_t queries = first_query + problem.row_offset(kQuery, row) + 1;
    const int64_t start = row_count(problem, kQueryStart, row, problem.query_start);
    const uint64_t past_diagonal = start < -queries ? 0 : uint64_t(start) + queries;  // may pass 2^63
    if (past_diagonal < end) end = past_diagonal;
    if (problem.window > 0 && past_diagonal > uint64_t(problem.window))
      begin = past_diagonal - problem.window;
  }
  return {int64_t(begin < end ? begin : end), int64_t(end)};
}

}  // namespace softly::core
