// Checked calls on segments, as a back end sees them.
#pragma once

#include "core/row_options.hpp"

namespace softly::core {

/// A list of i32 or i64.
struct Counts {
  Array array;
  int64_t stride;

  [[nodiscard]] SOFTLY_INLINE bool given() const { return array.dtype != kAbsent; }
  SOFTLY_INLINE int64_t operator[](int64_t index) const { return read_count(array, index * stride); }

  SOFTLY_INLINE void set(int64_t index, int64_t value) const {
    if (array.dtype == Dtype::i32) {
      static_cast<int32_t*>(array.data)[index * stride] = int32_t(value);
    } else {
      static_cast<int64_t*>(array.data)[index * stride] = value;
    }
  }
};

/// Segment s has the items order[offsets[s]] up to order[offsets[s + 1] - 1], or without an order, those
/// positions themselves. `index` gives each item's segment, and may stand in for the other two. The values in
/// all three are unchecked.
struct Segments {
  int64_t count;
  int64_t items;
  Counts offsets;
  Counts order;
  Counts index;
};

/// `pass` has a row for each head of each segment, at segment * heads + head, and dims[0] steps through all
/// the items. In an operand that has a value for each item, a head starts at row_offset(operand, head).
struct SegmentProblem {
  RowProblem pass;
  Segments segments;
  int64_t heads;
};

/// A call that sorts items by their index. It writes the offsets and the order.
struct Grouping {
  Segments segments;
};

/// Makes a pass of one head find an operand's items in a sorted copy.
inline void use_copy(RowProblem& pass, Operand operand, const Array& copy, int64_t stride = 1) {
  pass.array[operand] = copy;
  pass.dims[0].stride[operand] = stride;
}

}  // namespace softly::core
