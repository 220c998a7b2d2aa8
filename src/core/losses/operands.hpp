// Lines the arrays of a call of the losses' family up with its rows, and keeps track of their memory.
#pragma once

#include "core/arrange.hpp"
#include "core/losses/problem.hpp"
#include "core/softmax/describe.hpp"

namespace softly::core::loss {

class CheckedArrays {
 public:
  /// `input` becomes kLogits, with rows along `axis`.
  CheckedArrays(const Layout& input, int32_t axis);
  CheckedArrays(const CheckedArrays&) = delete;
  CheckedArrays& operator=(const CheckedArrays&) = delete;

  [[nodiscard]] const Rows& rows() const { return rows_; }
  [[nodiscard]] int64_t row_length() const { return input_.rank == 0 ? 1 : input_.extents[axis_]; }

  // Each array of the call goes through one of these three, which check what it must satisfy by itself.
  Layout read(const char* name, const softly_array* array, Holds holds = Holds::reals);
  /// A result has the working type.
  Layout written(const char* name, const softly_array* array);
  /// Takes the array, if there is one, as kGradient.
  void take_gradient(const softly_array* array);

  void check_working_type(const Layout& array) const;

  /// `array` is at the input's rank.
  void give(Operand operand, const Layout& array);

  /// `array` has the rows' shape, and then an axis of `length` items.
  void give_lists(Operand operand, const Layout& array, int64_t length);

  /// Fills in all that `problem` says of the arrays. For a run, it checks their memory too.
  void finish(LossProblem& problem, const Settings& settings, Purpose purpose = Purpose::run) const;

 private:
  struct Used {
    Layout array;
    bool is_written;
  };

  Layout use(const Layout& array, bool is_written);
  void check_memory() const;

  Layout input_;
  int axis_;
  Rows rows_;
  Operands operands_{};
  std::array<int64_t, kOperandCount> steps_{};
  // In both, only those in use are set: clearing them all would slow a small call.
  std::array<Layout, kOperandCount> lined_up_;
  std::array<Used, kOperandCount> used_;  // as they were given; no call has more
  int used_count_ = 0;
  int gradient_place_ = -1;  // in `used_`, where the input has place 0
};

}  // namespace softly::core::loss
