// The keyword arguments that say how to draw a token, as the softly_sampling that the C interface takes.
#pragma once

#include <softly/sample.h>

#include "borrower.hpp"

namespace softly::python {

class Sampling : Borrower {
 public:
  /// `settings` holds the keywords that the caller gave. The others keep the library's defaults.
  Sampling(const Framework& framework, const Array& logits, const nb::dict& settings);

  [[nodiscard]] const softly_sampling& c_sampling() const { return sampling_; }

 private:
  void set(nb::handle keyword, nb::handle value);
  const softly_array* token_table(const char* name, nb::handle object);

  softly_sampling sampling_{};
  softly_real_per_row uniform_{};
  softly_count_per_row seed_{};
  softly_count_per_row step_{};
};

}  // namespace softly::python
