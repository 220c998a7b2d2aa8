// The Python arguments that say what to compute, as the softly_options that a call or its gradient takes.
#pragma once

#include "arguments.hpp"
#include "borrower.hpp"

namespace softly::python {

class Options : public Borrower {
 public:
  /// `logit_options` holds scale, softcap, bias, bias_scale, where, lengths, causal, window, query_start and
  /// sink. Its arrays must be of `x`'s framework and on its device.
  Options(const Framework& framework, const Array& x, nb::handle axis, nb::handle empty,
          const nb::tuple& logit_options);

  [[nodiscard]] const Axes& axes() const { return axes_; }
  [[nodiscard]] const softly_options& c_options() const { return options_; }

 private:
  Axes axes_;
  softly_options options_{};
};

}  // namespace softly::python
