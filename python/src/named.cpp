#include "named.hpp"

#include <utility>

namespace softly::python {

NamedArguments::NamedArguments(std::span<const Named> parameters, const nb::tuple& values,
                               const nb::dict& more) {
  if (values.size() > parameters.size()) fail(SOFTLY_FAILURE, "the op has fewer parameters than the call");
  for (size_t i = 0; i < values.size(); ++i) {
    Named argument = parameters[i];
    PyObject* const value = values[i].ptr();
    PyObject* const usual = std::exchange(argument.value, value);
    const bool are_floats = usual && PyFloat_CheckExact(usual) && PyFloat_CheckExact(value);
    if (are_floats ? PyFloat_AsDouble(value) != PyFloat_AsDouble(usual) : value != usual) add(argument);
  }
  if (!more.empty()) add(more);
}

void NamedArguments::add(const Named& argument) {
  if (count_ == list_.size())
    fail(SOFTLY_BAD_TYPE, "the call has over ", count_, " arguments; no op takes so many");
  list_[count_++] = argument;
  hashes_ |= hash(argument.name());
}

void NamedArguments::add(nb::handle dict) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(dict.ptr(), &place, &key, &value) != 0;) add(Named::of(key, value));
}

nb::handle NamedArguments::as_dict() {
  if (!dict_.is_valid()) {
    dict_ = nb::dict();
    for (const Named& argument : all()) dict_[nb::handle(argument.key)] = nb::handle(argument.value);
  }
  return dict_;
}

}  // namespace softly::python
