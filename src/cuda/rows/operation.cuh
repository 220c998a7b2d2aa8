// What the strategies expect of an operation. An operation is a kernel's argument, and says what is read,
// reduced and written. A strategy says how a row reaches the threads. An operation has:
//
//   problem          the RowLayout of its arrays, as an Indexed one
//   Element, W       the type of its inputs, and the working type
//   kStreams         how many inputs have an element at each position; input(s) names each
//   kReader          which options it has
//   kInRegisters     whether it may have options of elements, for which long rows go to the register rows
//   kArrays          how many arrays' elements it may hold at once, which sets a kernel's registers
//   kHasLayouts      whether it is worth a kernel for each layout of tiled rows
//   kEndsCheaply     whether every thread down a column may as well work out its ending
//   kMerges          1, or 2 if the staged rows may call reduce_again() and merge again
//   State            the mergeable summary of some of a row
//   Ending           what the staged columns keep of a whole row's state to write its results
//   reduces          whether it has only a few results a row, and no output of the input's shape
//   no_state()       that of no elements
//   padding()        an element that changes no state
//   reads_input()    false if no row has a span
//   rows_to_read()   some adjacent rows, less those at either end that have none
//   with_form(f)     calls f with the form: a Flag that says whether the result is a logarithm
//   with_output_type(f)  calls f with a value of the output's type
//   Row(op, index)   the arithmetic of one row
//
// A Row has:
//
//   span             the positions that may be read
//   merge            States -> State
//   earlier_state    the whole row's state, in a launch that does not reduce it
//   write_reduction  the results of an operation that `reduces`, from that state
//
// For a share that lies in registers it has take, reduce_held, conclude and put, which transform_share()
// calls. For a part that lies in shared memory it has prepare, reduce and write, which staged_rows() calls.
// For packs of adjacent rows it has take_columns, reduce, end_column and write_columns, which
// staged_columns() calls.
#pragma once

#include <algorithm>

#include "cuda/rows/lanes.cuh"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {

SOFTLY_INLINE core::Operand input(int stream) { return stream == 0 ? core::kInput : core::kUpstream; }

/// The type of an operation's rows and positions.
template <class Op>
using IndexOf = std::conditional_t<Op::kReader == Reader::usual, int, int64_t>;

/// A position that may lie outside its row, on either side.
template <class Op>
using PositionOf = std::make_unsigned_t<IndexOf<Op>>;

/// A RowLayout that finds rows and elements by the terms of step_of(), with no instruction that divides.
/// `Short` promises that it has short steps. The operands then share a row's quotients.
template <class Layout, bool Short>
class Indexed : public Layout {
 public:
  explicit Indexed(const Layout& layout) : Layout(layout), short_(have_short_steps(layout)) {
    int64_t rows = 1;
    for (int d = layout.axis_rank; short_ && d < layout.rank; ++d) {
      const int term = d - layout.axis_rank;
      for (int o = 0; o < Layout::kOperands; ++o)
        steps_[o][term] = int(step_of(layout, o, d, layout.axis_rank));
      if (term > 0) quotients_[term - 1] = WideDivisor<uint32_t>(std::max<int64_t>(rows, 2));
      rows *= layout.dims[d].extent;
    }
    if (short_ && layout.axis_rank == 1) return;
    for (int d = 0; d < layout.rank; ++d)
      extents_[d] = WideDivisor<uint64_t>(std::max<int64_t>(layout.dims[d].extent, 2));
  }

  [[nodiscard]] SOFTLY_DEVICE int64_t row_offset(core::Operand operand, int64_t row) const {
    if constexpr (!Short) {
      if (__builtin_expect(this->evenly_spaced >> operand & 1, 1))
        return row * this->dims[this->axis_rank].stride[operand];
      if (!short_) return offset(operand, row, this->axis_rank, this->rank);
    }
    int64_t sum = add_product(0, int(row), steps_[operand][0]);
    unrolled<kShortTerms - 1>([&](int d) {
      sum = add_product(sum, int(quotients_[d].divide(uint32_t(row))), steps_[operand][d + 1]);
    });
    return sum;
  }

  /// The same in fewer instructions, for an operand whose offsets all fit 32 bits.
  [[nodiscard]] SOFTLY_DEVICE int near_offset(core::Operand operand, uint32_t row) const {
    static_assert(Short);
    uint32_t sum = row * steps_[operand][0];
    unrolled<kShortTerms - 1>([&](int d) { sum += quotients_[d].divide(row) * steps_[operand][d + 1]; });
    return int(sum);
  }

  /// A run is the rows that differ only in their fastest dim. This is the number of a row's, in a layout with
  /// short steps.
  [[nodiscard]] SOFTLY_DEVICE int run_of(int64_t row) const {
    return int(quotients_[0].divide(uint32_t(row)));
  }

  [[nodiscard]] SOFTLY_DEVICE int64_t element_offset(core::Operand operand, int64_t position) const {
    return offset(operand, position, 0, this->axis_rank);
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE int64_t offset(core::Operand operand, uint64_t index, int first,
                                             int end) const {
    int64_t sum = int64_t(index) * this->dims[first].stride[operand];
#pragma unroll 1
    for (int d = first + 1; d < end; ++d) {
      index = extents_[d - 1].divide(index);
      sum += int64_t(index) * step_of(*this, operand, d, first);
    }
    return sum;
  }

  bool short_;
  WideDivisor<uint32_t> quotients_[kShortTerms - 1];
  int steps_[Layout::kOperands][kShortTerms] = {};
  WideDivisor<uint64_t> extents_[SOFTLY_MAX_RANK + 2];
};

}  // namespace softly::cuda
