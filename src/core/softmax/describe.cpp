// Describes the three operations.
#include "core/softmax/describe.hpp"

#include "core/error.hpp"
#include "core/overlap.hpp"
#include "core/softmax/options.hpp"

namespace softly::core {

void check_output_type(const Layout& x, const Layout& out) {
  const bool narrow = size_of(x.dtype) == 2;
  if (out.dtype == x.dtype || (narrow && out.dtype == Dtype::f32)) return;
  fail(SOFTLY_BAD_TYPE, out.name, " has type ", name_of(out.dtype), "; for ", name_of(x.dtype), " ", x.name,
       " it must be ", name_of(x.dtype), narrow ? " or f32" : "");
}

void check_same_type(const Layout& array, const Layout& like) {
  if (array.dtype == like.dtype) return;
  fail(SOFTLY_BAD_TYPE, array.name, " has type ", name_of(array.dtype), "; it must have ", like.name,
       "'s type ", name_of(like.dtype));
}

std::optional<RowProblem> describe(Operation operation, const softly_array* x, const softly_array* out,
                                   const softly_options& options, Purpose purpose) {
  const Layout input = check_layout("x", x);
  Layout output = check_layout("out", out);
  const Rows rows{input, check_axes(options, input.rank)};
  const CheckedOptions checked(operation, options, rows);
  check_output_type(input, output);
  check_distinct_elements(output);
  output = operation == Operation::logsumexp ? rows.check_one_each(output) : rows.check_same_shape(output);
  if (purpose == Purpose::run) {
    check_data(input);
    check_data(output);
    check_same_or_apart(input, output);
    checked.check_memory(output);
  }
  if (output.count == 0) return std::nullopt;

  Operands operands = checked.operands();
  operands[kInput] = &input;
  operands[kOutput] = &output;
  RowProblem problem;
  arrange(problem, checked.settings(), operands, rows.axes);
  return problem;
}

}  // namespace softly::core
