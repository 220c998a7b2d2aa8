// Holds the further arrays of a call, and gives them to the C interface as arrays or as per-row values.
#pragma once

#include <list>

#include "frameworks/framework.hpp"

namespace softly::python {

class Borrower {
 public:
  /// The C structs point to `view`, which staging may aim at a copy.
  struct Borrowed {
    Array array;
    softly_array view;
  };

  /// The arrays must be of `x`'s framework and on its device. Messages call it `x_name`.
  Borrower(const Framework& framework, const Array& x, const char* x_name)
      : framework_(framework), x_(x), x_name_(x_name) {}
  Borrower(const Borrower&) = delete;
  Borrower& operator=(const Borrower&) = delete;

  [[nodiscard]] std::list<Borrowed>& arrays() { return arrays_; }

  /// Borrows an array for as long as the borrower lives. None gives null.
  const softly_array* borrow(const char* name, nb::handle object, Access access);

  /// One number, or an array of them. `parse` makes the number from an object that is not an array.
  softly_real_per_row real_per_row(const char* name, nb::handle object, Access access = Access::read_reals);
  softly_count_per_row count_per_row(const char* name, nb::handle object,
                                     int64_t (*parse)(const char* name, nb::handle object));

 private:
  const Framework& framework_;
  const Array& x_;
  const char* x_name_;
  std::list<Borrowed> arrays_;
};

}  // namespace softly::python
