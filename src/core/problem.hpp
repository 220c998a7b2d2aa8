// A checked call as every back end sees it: outer x axis x inner. Plain data, so a kernel can take it whole.
#pragma once

#include <softly/detail/host_device.hpp>
#include <softly/softly.hpp>

#include <cstdint>

namespace softly::core {

SOFTLY_INLINE constexpr int size_of(Dtype dtype) {
  return dtype == Dtype::f64 ? 8 : dtype == Dtype::f32 ? 4 : 2;
}

constexpr const char* name_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::f16: return "f16";
    case Dtype::bf16: return "bf16";
    case Dtype::f32: return "f32";
    case Dtype::f64: return "f64";
  }
  return "unknown";
}

template <class Int>
SOFTLY_INLINE constexpr Int ceil_div(Int a, Int b) {
  return (a + b - 1) / b;
}

/// The arrays of a call.
enum Operand : uint8_t { kInput, kOutput, kOperandCount };

struct Array {
  void* data;
  Dtype dtype;
};

/// One or more of the caller's axes that every operand steps through evenly. Strides count elements; an
/// operand with one value a row, such as logsumexp's output, has stride 0 along the row.
struct Dim {
  int64_t extent;
  int64_t stride[kOperandCount];
};

/// `dims` lists the row's dims, then the inner ones, then the outer ones, each group fastest first. Inner
/// dims are those that step through the input in smaller strides than the row does.
///
/// `length`, `inner` and the order of a row's elements follow from the input alone, so a back end may choose
/// its order of additions from them. How the dims are merged depends on the other operands too: that may
/// choose how elements are fetched and stored, never the arithmetic.
struct Problem {
  Operation operation;
  bool empty_is_zero;
  double scale;
  Array array[kOperandCount];

  int64_t length;  // elements in a row; 0 only for logsumexp
  int64_t rows;    // outer * inner, at least 1
  int64_t inner;   // 1 when the row is the input's fastest axis
  int axis_rank;   // at least 1; more only when a row spans axes that do not merge
  int inner_rank;
  int rank;  // greater than axis_rank: a lone row has an outer dim of extent 1
  Dim dims[SOFTLY_MAX_RANK + 2];

  /// Where row `row` starts in an operand. Rows count through the inner dims first.
  [[nodiscard]] SOFTLY_INLINE int64_t row_offset(Operand operand, int64_t row) const {
    return offset(operand, row, axis_rank, rank);
  }

  /// Where a table starts: the rows that differ only in the fastest dim after the row's own.
  [[nodiscard]] SOFTLY_INLINE int64_t table_offset(Operand operand, int64_t table) const {
    return rank == axis_rank + 1 ? 0 : offset(operand, table, axis_rank + 1, rank);
  }

  /// How far element `position` of a row lies from the row's start.
  [[nodiscard]] SOFTLY_INLINE int64_t element_offset(Operand operand, int64_t position) const {
    return offset(operand, position, 0, axis_rank);
  }

  /// Whether each row is one forward run of adjacent elements.
  [[nodiscard]] SOFTLY_INLINE bool contiguous_rows(Operand operand) const {
    return axis_rank == 1 && dims[0].stride[operand] == 1;
  }

  /// Whether the result has one value a row.
  [[nodiscard]] SOFTLY_INLINE bool reduces() const { return operation == Operation::logsumexp; }

 private:
  [[nodiscard]] SOFTLY_INLINE int64_t offset(Operand operand, int64_t index, int first, int end) const {
    if (__builtin_expect(end - first == 1, 1)) return index * dims[first].stride[operand];
    int64_t sum = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int d = first; d < end - 1; ++d) {
      const auto above = static_cast<int64_t>(uint64_t(index) / uint64_t(dims[d].extent));
      sum += (index - above * dims[d].extent) * dims[d].stride[operand];
      index = above;
    }
    return sum + index * dims[end - 1].stride[operand];
  }
};

}  // namespace softly::core
