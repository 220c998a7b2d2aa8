#include "core/losses/operands.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/overlap.hpp"

namespace softly::core::loss {

CheckedArrays::CheckedArrays(const Layout& input, int32_t axis)
    : input_(input),
      axis_(check_axis(axis, input.name, input.rank)),
      rows_{input_, Axes().set(axis_, input.rank > 0)} {
  give(kLogits, use(input, false));
}

Layout CheckedArrays::use(const Layout& array, bool is_written) {
  if (is_written) check_distinct_elements(array);
  used_[used_count_++] = {array, is_written};
  return array;
}

Layout CheckedArrays::read(const char* name, const softly_array* array, Holds holds) {
  return use(check_layout(name, array, holds), false);
}

Layout CheckedArrays::written(const char* name, const softly_array* array) {
  const Layout layout = use(check_layout(name, array), true);
  check_working_type(layout);
  return layout;
}

void CheckedArrays::take_gradient(const softly_array* array) {
  if (!array) return;
  const Layout gradient = rows_.check_same_shape(check_layout("logits_gradient", array));
  check_same_type(gradient, input_);
  gradient_place_ = used_count_;
  give(kGradient, use(gradient, true));
}

void CheckedArrays::check_working_type(const Layout& array) const {
  const Dtype working = input_.dtype == Dtype::f64 ? Dtype::f64 : Dtype::f32;
  if (array.dtype == working) return;
  fail(SOFTLY_BAD_TYPE, array.name, " has type ", name_of(array.dtype), "; for ", name_of(input_.dtype), " ",
       input_.name, " it must be ", name_of(working));
}

void CheckedArrays::give(Operand operand, const Layout& array) {
  operands_[operand] = &(lined_up_[operand] = array);
}

void CheckedArrays::give_lists(Operand operand, const Layout& array, int64_t length) {
  Layout wanted = rows_.dropped();
  wanted.extents[wanted.rank++] = length;
  if (!std::ranges::equal(array.shape(), wanted.shape())) {
    fail(SOFTLY_BAD_VALUE, array.name, " has shape ", list_text(array.shape()), "; for ", input_.name,
         " of shape ", list_text(input_.shape()), " it must have shape ", list_text(wanted.shape()));
  }
  Layout starts = array;
  steps_[operand] = array.strides[--starts.rank];
  give(operand, rows_.check_one_each(starts));
}

void CheckedArrays::check_memory() const {
  for (int place = 0; place < used_count_; ++place) {
    const Used& one = used_[place];
    check_data(one.array);
    for (int earlier = 0; earlier < place; ++earlier) {
      const Used& other = used_[earlier];
      if (earlier == 0 && place == gradient_place_) {
        check_same_or_apart(other.array, one.array);
      } else if (one.is_written) {
        check_apart(other.array, one.array);
      } else if (other.is_written) {
        check_apart(one.array, other.array);
      }
    }
  }
}

void CheckedArrays::finish(LossProblem& problem, const Settings& settings, Purpose purpose) const {
  if (purpose == Purpose::run) check_memory();
  arrange(problem, settings, operands_, rows_.axes);
  std::ranges::copy(steps_, problem.step);
  problem.along_last_axis = axis_ >= input_.rank - 1;
}

}  // namespace softly::core::loss
