// Reads what the options say about one row. Host and device code share it.
#pragma once

#include <cstring>

#include "core/problem.hpp"

namespace softly::core {

/// An element of any float type. It suits one value a row; streams have faster ways.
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

/// A row's value of an option: from its array if it has one, and otherwise `number`.
template <class AnyProblem>
SOFTLY_INLINE double row_real(const AnyProblem& problem, Operand operand, int64_t row, double number) {
  return problem.has(operand) ? read_real(problem.array[operand], problem.row_offset(operand, row)) : number;
}

/// The same for a count, held so far inside int64_t's range that sums of a few cannot overflow.
SOFTLY_INLINE int64_t row_count(const Problem& problem, Operand operand, int64_t row, int64_t number) {
  constexpr int64_t kMost = int64_t{1} << 61;
  if (problem.has(operand)) {
    const Array& array = problem.array[operand];
    const int64_t offset = problem.row_offset(operand, row);
    number = array.dtype == Dtype::i32 ? static_cast<const int32_t*>(array.data)[offset]
                                       : static_cast<const int64_t*>(array.data)[offset];
  }
  return number < -kMost ? -kMost : number > kMost ? kMost : number;
}

/// Positions in a row, with 0 <= begin <= end <= length.
struct Span {
  int64_t begin;
  int64_t end;
};

/// What `lengths`, `causal` and `window` keep of a row. The rest must not be read.
SOFTLY_INLINE Span kept_span(const Problem& problem, int64_t row) {
  int64_t begin = 0;
  int64_t end = row_count(problem, kLengths, row, problem.lengths);
  if (problem.causal) {
    const int64_t past_diagonal =
        problem.row_offset(kQuery, row) + row_count(problem, kQueryStart, row, problem.query_start) + 1;
    if (past_diagonal < end) end = past_diagonal;
    if (past_diagonal > problem.window) begin = past_diagonal - problem.window;
  }
  end = end < 0 ? 0 : end > problem.length ? problem.length : end;
  return {begin < end ? begin : end, end};
}

}  // namespace softly::core
