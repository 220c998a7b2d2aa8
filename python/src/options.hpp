// The Python arguments that say what to compute, as the softly_options that a call or its gradient takes.
#pragma once

#include <list>

#include "arguments.hpp"
#include "framework.hpp"

namespace softly::python {

class Options {
 public:
  /// An array among the options. The C options point to `view`, which staging may aim at a copy.
  struct Borrowed {
    Array array;
    softly_array view;
  };

  /// `logit_options` holds scale, softcap, bias, bias_scale, where, lengths, causal, window, query_start and
  /// sink. Its arrays must be of `x`'s framework and on its device.
  Options(const Framework& framework, const Array& x, nb::handle axis, nb::handle empty,
          const nb::tuple& logit_options);
  Options(const Options&) = delete;
  Options& operator=(const Options&) = delete;

  [[nodiscard]] const Axes& axes() const { return axes_; }
  [[nodiscard]] const softly_options& c_options() const { return options_; }
  [[nodiscard]] std::list<Borrowed>& arrays() { return arrays_; }

  /// Borrows one more array beside `x`, for as long as the options live. None gives null.
  const softly_array* borrow(const char* name, nb::handle object, Access access);

 private:
  softly_real_per_row real_per_row(const char* name, nb::handle object);
  softly_count_per_row count_per_row(const char* name, nb::handle object);

  const Framework& framework_;
  const Array& x_;
  Axes axes_;
  std::list<Borrowed> arrays_;
  softly_options options_{};
};

}  // namespace softly::python
