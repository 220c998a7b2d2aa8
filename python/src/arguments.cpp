// Parses axes, numbers, flags and the arguments that name a choice.
#include "arguments.hpp"

#include <softly/loss.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

namespace softly::python {
namespace {

bool is_instance(nb::handle value, const char* module, const char* type) {
  return nb::isinstance(value, nb::module_::import_(module).attr(type));
}

bool is_integer(nb::handle value) {
  return PyLong_CheckExact(value.ptr()) ||
         (!PyBool_Check(value.ptr()) && is_instance(value, "numbers", "Integral"));
}

}  // namespace

void refuse(softly_status status, const char* name, nb::handle value, const char* allowed) {
  fail(status, name, " is ", repr_of(value), "; it must be ", allowed);
}

Axes parse_axes(nb::handle axis, int32_t rank) {
  constexpr const char* kAllowed = "an integer, a tuple of at most 16 integers, or None";
  Axes axes;
  if (axis.is(Py_Ellipsis) && rank > 1) {
    fail(SOFTLY_BAD_TYPE, "axis is missing; x has ", rank,
         " axes, so it must be given (None means all of them)");
  }
  if (axis.is_none() || axis.is(Py_Ellipsis)) {
    axes.count = rank;
    std::iota(axes.listed.begin(), axes.listed.end(), 0);
  } else if (nb::isinstance<nb::tuple>(axis)) {
    if (nb::len(axis) > axes.listed.size()) refuse(SOFTLY_BAD_VALUE, "axis", axis, kAllowed);
    for (const nb::handle item : axis) axes.listed[axes.count++] = parse_integer("axis", item, kAllowed);
  } else {
    axes.listed[axes.count++] = parse_integer("axis", axis, kAllowed);
  }
  return axes;
}

int32_t parse_integer(const char* name, nb::handle value, const char* allowed) {
  const int64_t result = parse_count(name, value, allowed);
  if (!std::in_range<int32_t>(result)) refuse(SOFTLY_BAD_VALUE, name, value, "a 32-bit integer");
  return static_cast<int32_t>(result);
}

int64_t parse_count(const char* name, nb::handle value, const char* allowed) {
  if (!is_integer(value)) refuse(SOFTLY_BAD_TYPE, name, value, allowed);
  int64_t result = 0;
  if (!nb::try_cast(value, result)) refuse(SOFTLY_BAD_VALUE, name, value, "a 64-bit integer");
  return result;
}

int64_t parse_bits(const char* name, nb::handle value) {
  if (!is_integer(value)) refuse(SOFTLY_BAD_TYPE, name, value, "an integer, an array of them, or None");
  if (int64_t bits = 0; nb::try_cast(value, bits)) return bits;
  if (uint64_t bits = 0; nb::try_cast(value, bits)) return static_cast<int64_t>(bits);
  refuse(SOFTLY_BAD_VALUE, name, value, "from -2**63 to 2**64 - 1");
}

double parse_real(const char* name, nb::handle value) {
  if (!PyFloat_Check(value.ptr()) && !PyLong_Check(value.ptr()) && !is_instance(value, "numbers", "Real") &&
      type_of(value) != "ml_dtypes.bfloat16") {
    refuse(SOFTLY_BAD_TYPE, name, value, "a real number");
  }
  double result = 0;
  if (!nb::try_cast(value, result)) refuse(SOFTLY_BAD_VALUE, name, value, "finite");
  return result;
}

double parse_softcap(nb::handle softcap, const char* name) {
  return softcap.is_none() ? 0 : positive(name, parse_real(name, softcap));
}

softly_empty parse_empty(nb::handle empty) {
  if (empty.is_none()) return SOFTLY_EMPTY_DEFAULT;
  return parse_choice<softly_empty>("empty", empty, "'nan', 'zero' or None",
                                    {{"nan", SOFTLY_EMPTY_NAN}, {"zero", SOFTLY_EMPTY_ZERO}});
}

int32_t parse_reduction(nb::handle reduction) {
  return int32_t(parse_choice<Reduction>(
      "reduction", reduction, "'mean', 'sum' or 'none'",
      {{"mean", Reduction::mean}, {"sum", Reduction::sum}, {"none", Reduction::none}}));
}

bool parse_flag(const char* name, nb::handle value) {
  if (!PyBool_Check(value.ptr()) && !is_instance(value, "numpy", "bool_")) {
    refuse(SOFTLY_BAD_TYPE, name, value, "True or False");
  }
  return PyObject_IsTrue(value.ptr()) == 1;
}

Operation parse_operation(nb::handle operation) {
  return parse_choice<Operation>("operation", operation, "'softmax', 'log_softmax' or 'logsumexp'",
                                 {{"softmax", Operation::softmax},
                                  {"log_softmax", Operation::log_softmax},
                                  {"logsumexp", Operation::logsumexp}});
}

Backend parse_backend(nb::handle backend) {
  return parse_choice<Backend>("backend", backend, "'cpu', 'cuda', 'vulkan' or None",
                               {{"cpu", Backend::cpu}, {"cuda", Backend::cuda}, {"vulkan", Backend::vulkan}});
}

}  // namespace softly::python
