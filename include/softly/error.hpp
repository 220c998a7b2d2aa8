// How the C++ interface reports a failure.
#pragma once

#include <softly/base.h>

#include <stdexcept>
#include <string>

namespace softly {

/// Every failure. Nothing was written if the arguments were at fault.
class Error : public std::runtime_error {
 public:
  Error(softly_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  [[nodiscard]] softly_status status() const noexcept { return status_; }

 private:
  softly_status status_;
};

namespace detail {

inline void check(softly_status status) {
  if (status != SOFTLY_OK) throw Error(status, softly_last_error());
}

}  // namespace detail

}  // namespace softly
