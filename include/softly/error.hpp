// How the C++ interface reports a failure.
#pragma once

#include <softly/base.h>

#include <cstdio>
#include <cstdlib>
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

/// Without exceptions a failure ends the program, as the standard library's do. The C functions never do.
[[noreturn]] inline void raise(softly_status status, const std::string& message) {
#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
  throw Error(status, message);
#else
  std::fprintf(stderr, "softly: %s (status %d)\n", message.c_str(), static_cast<int>(status));
  std::abort();
#endif
}

inline void check(softly_status status) {
  if (status != SOFTLY_OK) raise(status, softly_last_error());
}

}  // namespace detail

}  // namespace softly
