// What losses and divergences share: each row along one axis gets a value, and the batch's values may be
// summed.
#pragma once

#include <softly/loss.hpp>

#include "core/row_options.hpp"

namespace softly::core {

/// `rows` may be 0. A row may have a list in an operand, such as its state.
template <int Operands>
struct ScoringProblem : RowLayout<Operands> {
  Reduction reduction;
  bool has_divisor;
  bool along_last_axis;
  int64_t step[Operands];  // from one item of a row's list to the next

  // Each stands in for its array where that is absent.
  double upstream;
  double divisor;

  Array divisor_array;
  Array total;  // written: the mean or the sum

  /// Where item `item` of a row's list lies.
  [[nodiscard]] SOFTLY_INLINE int64_t item_offset(Operand operand, int64_t row, int64_t item) const {
    return this->row_offset(operand, row) + item * step[operand];
  }

  /// The caller's divisor, if there is one.
  [[nodiscard]] SOFTLY_INLINE double given_divisor() const {
    if (divisor_array.dtype == kAbsent) return divisor;
    const bool counts = divisor_array.dtype == Dtype::i32 || divisor_array.dtype == Dtype::i64;
    return counts ? double(read_count(divisor_array, 0)) : read_real(divisor_array, 0);
  }
};

}  // namespace softly::core
