// Lines a loss's arrays up with the rows of its logits.
#pragma once

#include "core/arrange.hpp"
#include "core/arrays.hpp"
#include "core/losses/problem.hpp"

namespace softly::core::loss {

void check_working_type(const Layout& array, const Layout& of);

class LossOperands {
 public:
  /// `input` becomes kLogits, with rows along `axis`.
  LossOperands(const Layout& input, int32_t axis, Arrays& arrays);

  [[nodiscard]] const Layout& input() const { return input_; }
  [[nodiscard]] const Rows& rows() const { return rows_; }
  [[nodiscard]] int64_t row_length() const { return input_.rank == 0 ? 1 : input_.extents[axis_]; }

  const Layout& read(const char* name, const softly_array* array, Holds holds = Holds::reals) {
    return arrays_.read(name, array, holds);
  }

  /// Lists a result, which must have the working type.
  const Layout& written(const char* name, const softly_array* array);

  /// Takes an array of the input's shape as kGradient. It may replace the input, which is the call's first.
  const Layout& take_output(const char* name, const softly_array* array);

  /// The same for a logits_gradient, if there is one.
  void take_gradient(const softly_array* array);

  /// `array` is at the input's rank.
  void give(Operand operand, const Layout& array) { lined_up_.give(operand) = array; }

  /// `array` has the rows' shape, and then an axis of `length` items.
  void give_lists(Operand operand, const Layout& array, int64_t length);

  /// Fills in all that `problem` says of the arrays.
  void finish(LossProblem& problem) const;

 private:
  Arrays& arrays_;
  Layout input_;
  int axis_;
  Rows rows_;
  std::array<int64_t, kOperandCount> steps_{};
  LinedUp<kOperandCount> lined_up_;
};

}  // namespace softly::core::loss
