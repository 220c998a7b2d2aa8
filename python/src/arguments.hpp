// From the Python arguments that are not arrays to their C values. What does not fit is refused by name.
#pragma once

#include <initializer_list>
#include <utility>

#include "array.hpp"

namespace softly::python {

/// The `axis` argument. The library checks its range.
struct Axes {
  std::array<int32_t, SOFTLY_MAX_RANK> listed{};
  int32_t count = 0;
};

/// An integer, a tuple of them, None for every axis, or Ellipsis for the only axis of an array that has one.
Axes parse_axes(nb::handle axis, int32_t rank);

[[noreturn]] void refuse(softly_status status, const char* name, nb::handle value, const char* allowed);

template <class Choice>
Choice parse_choice(const char* name, nb::handle value, const char* allowed,
                    std::initializer_list<std::pair<const char*, Choice>> choices) {
  if (!nb::isinstance<nb::str>(value)) refuse(SOFTLY_BAD_TYPE, name, value, allowed);
  for (const auto& [word, choice] : choices) {
    if (PyUnicode_CompareWithASCIIString(value.ptr(), word) == 0) return choice;
  }
  refuse(SOFTLY_BAD_VALUE, name, value, allowed);
}

/// In C, 0 stands for none.
template <class Number>
Number positive(const char* name, Number value) {
  if (value > 0) return value;
  fail(SOFTLY_BAD_VALUE, name, " is ", value, "; it must be positive, or None");
}

int32_t parse_integer(const char* name, nb::handle value, const char* allowed);
int64_t parse_count(const char* name, nb::handle value, const char* allowed);
/// The 64 bits of a signed or an unsigned integer.
int64_t parse_bits(const char* name, nb::handle value);
double parse_real(const char* name, nb::handle value);
/// None gives 0, as in C.
double parse_softcap(nb::handle softcap, const char* name = "softcap");

softly_empty parse_empty(nb::handle empty);

/// A softly_reduction.
int32_t parse_reduction(nb::handle reduction);
bool parse_flag(const char* name, nb::handle value);
Operation parse_operation(nb::handle operation);
Backend parse_backend(nb::handle backend);

}  // namespace softly::python
