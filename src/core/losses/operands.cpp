// Checks the types and shapes of a loss's arrays, and gives each its operand.
#include "core/losses/operands.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace softly::core::loss {

void check_working_type(const Layout& array, const Layout& of) {
  const Dtype working = of.dtype == Dtype::f64 ? Dtype::f64 : Dtype::f32;
  if (array.dtype == working) return;
  fail(SOFTLY_BAD_TYPE, array.name, " has type ", name_of(array.dtype), "; for ", name_of(of.dtype), " ",
       of.name, " it must be ", name_of(working));
}

LossOperands::LossOperands(const Layout& input, int32_t axis, Arrays& arrays)
    : arrays_(arrays),
      input_(input),
      axis_(check_axis(axis, input.name, input.rank)),
      rows_{input_, Axes().set(axis_, input.rank > 0)} {
  give(kLogits, input);
}

const Layout& LossOperands::written(const char* name, const softly_array* array) {
  const Layout& layout = arrays_.written(name, array);
  check_working_type(layout, input_);
  return layout;
}

const Layout& LossOperands::take_output(const char* name, const softly_array* array) {
  Arrays::Entry& output = arrays_.written(name, array);
  arrays_.allow_in_place(output, arrays_.entries().front());
  give(kGradient, rows_.check_same_shape(output));
  return output;
}

void LossOperands::take_gradient(const softly_array* array) {
  if (array) check_same_type(take_output("logits_gradient", array), input_);
}

void LossOperands::give_lists(Operand operand, const Layout& array, int64_t length) {
  Layout wanted = rows_.dropped();
  wanted.extents[wanted.rank++] = length;
  if (!std::ranges::equal(array.shape(), wanted.shape())) {
    refuse_shape(array, "for ", input_.named_shape(), " it must have shape ", list_text(wanted.shape()));
  }
  Layout starts = array;
  steps_[operand] = array.strides[--starts.rank];
  give(operand, rows_.check_one_each(starts));
}

void LossOperands::finish(LossProblem& problem) const {
  arrange(problem, lined_up_.given(), rows_.axes);
  std::ranges::copy(steps_, problem.step);
  problem.along_last_axis = axis_ >= input_.rank - 1;
}

}  // namespace softly::core::loss
