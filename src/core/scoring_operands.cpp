#include "core/scoring_operands.hpp"

namespace softly::core {

void check_working_type(const Layout& array, const Layout& of) {
  const Dtype working = of.dtype == Dtype::f64 ? Dtype::f64 : Dtype::f32;
  if (array.dtype == working) return;
  fail(SOFTLY_BAD_TYPE, array.name, " has type ", name_of(array.dtype), "; for ", name_of(of.dtype), " ",
       of.name, " it must be ", name_of(working));
}

double check_range(const char* name, double value, double least, double most, const char* allowed) {
  if (value >= least && value <= most) return value;
  fail(SOFTLY_BAD_VALUE, name, " is ", value, "; it must be ", allowed);
}

double check_not_negative(const char* name, double value) {
  return check_range(name, value, 0, DBL_MAX, "finite and not negative");
}

Layout check_scalar(Layout array, const char* when) {
  if (array.count != 1) refuse_shape(array, "it must have one element", when);
  array.rank = 0;
  return array;
}

Reduction check_reduction(int32_t reduction) {
  if (reduction >= SOFTLY_REDUCTION_MEAN && reduction <= SOFTLY_REDUCTION_NONE) return Reduction{reduction};
  fail(SOFTLY_BAD_VALUE, "reduction is ", reduction, "; it must be a softly_reduction: mean, sum or none");
}

}  // namespace softly::core
