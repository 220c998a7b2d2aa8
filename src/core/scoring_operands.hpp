// Checks the arrays of a loss or a divergence, and lines them up with the rows of its logits.
#pragma once

#include <cfloat>

#include "core/arrange.hpp"
#include "core/arrays.hpp"
#include "core/scoring.hpp"

namespace softly::core {

void check_working_type(const Layout& array, const Layout& of);

/// `allowed` says the range in words.
double check_range(const char* name, double value, double least, double most, const char* allowed);
double check_not_negative(const char* name, double value);

/// The one element of an array, as an array without axes.
Layout check_scalar(Layout array, const char* when = "");

Reduction check_reduction(int32_t reduction);

/// It fills in `problem` as it takes the arguments, and finish() completes it.
template <int N>
class ScoringOperands {
 public:
  /// `input` becomes kInput, with rows along `axis`.
  ScoringOperands(ScoringProblem<N>& problem, const Layout& input, int32_t axis, Arrays& arrays)
      : problem_(problem),
        arrays_(arrays),
        input_(input),
        axis_(check_axis(axis, input.name, input.rank)),
        rows_{input_, Axes().set(axis_, input.rank > 0)} {
    give(kInput, input);
  }

  [[nodiscard]] const Layout& input() const { return input_; }
  [[nodiscard]] const Rows& rows() const { return rows_; }
  [[nodiscard]] int64_t row_length() const { return input_.rank == 0 ? 1 : input_.extents[axis_]; }

  const Arrays::Entry& read(const char* name, const softly_array* array, Holds holds = Holds::reals) {
    return arrays_.read(name, array, holds);
  }

  /// Lists a result, which must have the working type.
  Arrays::Entry& written(const char* name, const softly_array* array) {
    Arrays::Entry& entry = arrays_.written(name, array);
    check_working_type(entry, input_);
    return entry;
  }

  /// Takes an array of the input's shape. It may replace the call's array number `replaced`.
  const Layout& take_output(Operand operand, const char* name, const softly_array* array, int replaced = 0) {
    Arrays::Entry& output = arrays_.written(name, array);
    arrays_.allow_in_place(output, arrays_.entries()[replaced]);
    give(operand, rows_.check_same_shape(output));
    return output;
  }

  /// `array` is at the input's rank.
  void give(Operand operand, const Layout& array) { lined_up_.give(operand) = array; }

  /// `array` has the rows' shape, and then an axis of `length` items.
  void give_lists(Operand operand, const Layout& array, int64_t length) {
    Layout wanted = rows_.dropped();
    wanted.extents[wanted.rank++] = length;
    if (!std::ranges::equal(array.shape(), wanted.shape())) {
      refuse_shape(array, "for ", input_.named_shape(), " it must have shape ", list_text(wanted.shape()));
    }
    Layout starts = array;
    problem_.step[operand] = array.strides[--starts.rank];
    give(operand, rows_.check_one_each(starts));
  }

  // These three come after the problem's reduction is set.

  /// Takes the rows' values as `operand`, or else their mean or sum.
  void take_values(Operand operand, const Layout& values) {
    if (problem_.reduction == Reduction::none) return give(operand, rows_.check_one_each(values));
    problem_.total = {check_scalar(values, kWhenReduced).data, values.dtype};
  }

  /// Takes the values' gradient. It gives the number that stands for it when it has no array.
  double take_upstream(Operand operand, const char* name, const softly_real_per_row& given) {
    if (!given.array) return check_range(name, given.value, -DBL_MAX, DBL_MAX, "finite");
    const Layout array = read(name, given.array);
    const bool reduced = problem_.reduction != Reduction::none;
    give(operand, rows_.check_per_row(reduced ? check_scalar(array, kWhenReduced) : array));
    return 0;
  }

  void take_divisor(const softly_scalar& divisor) {
    if (problem_.reduction != Reduction::mean) {
      fail(SOFTLY_BAD_VALUE, "divisor is given, but the reduction is not the mean; only the mean divides");
    }
    problem_.has_divisor = true;
    if (!divisor.array) {
      problem_.divisor = check_not_negative("divisor", divisor.value);
      return;
    }
    const bool counts = divisor.array->dtype == SOFTLY_I32 || divisor.array->dtype == SOFTLY_I64;
    const Layout array = check_scalar(read("divisor", divisor.array, counts ? Holds::counts : Holds::reals));
    problem_.divisor_array = {array.data, array.dtype};
  }

  void finish() const {
    arrange(problem_, lined_up_.given(), rows_.axes);
    problem_.along_last_axis = axis_ >= input_.rank - 1;
  }

 private:
  static constexpr const char* kWhenReduced = " for a mean or a sum";

  ScoringProblem<N>& problem_;
  Arrays& arrays_;
  Layout input_;
  int axis_;
  Rows rows_;
  LinedUp<N> lined_up_;
};

}  // namespace softly::core
