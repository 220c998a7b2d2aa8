// Tells arrays from numbers, and keeps the arrays alive.
#include "borrower.hpp"

#include "arguments.hpp"

namespace softly::python {
namespace {

/// Arrays of any rank have a length method, and so do lists. Numbers, NumPy's among them, have none.
bool is_array(nb::handle object) {
  return !PyFloat_Check(object.ptr()) && !PyLong_Check(object.ptr()) && !nb::isinstance<nb::str>(object) &&
         nb::hasattr(object, "__len__");
}

}  // namespace

const softly_array* Borrower::borrow(const char* name, nb::handle object, Access access) {
  if (object.is_none()) return nullptr;
  arrays_.push_back({borrow_beside(framework_, x_, name, object, access, x_name_), {}});
  Borrowed& borrowed = arrays_.back();
  borrowed.view = borrowed.array.c_array();
  return &borrowed.view;
}

softly_real_per_row Borrower::real_per_row(const char* name, nb::handle object, Access access) {
  if (is_array(object)) return {borrow(name, object, access), 0};
  return {nullptr, parse_real(name, object)};
}

softly_count_per_row Borrower::count_per_row(const char* name, nb::handle object,
                                             int64_t (*parse)(const char*, nb::handle)) {
  if (is_array(object)) return {borrow(name, object, Access::read_counts), 0};
  return {nullptr, parse(name, object)};
}

}  // namespace softly::python
