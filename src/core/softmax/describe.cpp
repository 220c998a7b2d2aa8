// Checks the arguments of softmax, log_softmax or logsumexp, and describes the call as one pass.
#include "core/softmax/describe.hpp"

#include "core/error.hpp"
#include "core/softmax/options.hpp"

namespace softly::core {

void check_output_type(const Layout& x, const Layout& out) {
  const bool narrow = size_of(x.dtype) == 2;
  if (out.dtype == x.dtype || (narrow && out.dtype == Dtype::f32)) return;
  fail(SOFTLY_BAD_TYPE, out.name, " has type ", name_of(out.dtype), "; for ", name_of(x.dtype), " ", x.name,
       " it must be ", name_of(x.dtype), narrow ? " or f32" : "");
}

std::optional<RowProblem> describe(Operation operation, const softly_array* x, const softly_array* out,
                                   const softly_options& options, Arrays& arrays) {
  const Arrays::Entry& input = arrays.read("x", x);
  Arrays::Entry& written = arrays.written("out", out);
  arrays.allow_in_place(written, input);
  const Rows rows{input, check_axes(options, input.rank)};
  const CheckedOptions checked(operation, options, rows, arrays);
  Layout& output = written;
  check_output_type(input, output);
  if (operation == Operation::logsumexp) {
    output = rows.check_one_each(output);
  } else {
    rows.require_same_shape(output);
  }

  Operands operands = checked.operands();
  operands[kInput] = &input;
  operands[kOutput] = &output;
  std::optional<RowProblem> pass;
  if (output.count > 0) arrange(pass.emplace(), checked.settings(), operands, rows.axes);
  return pass;
}

}  // namespace softly::core
