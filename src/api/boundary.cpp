#include "api/boundary.hpp"

#include <array>
#include <cstdio>

namespace softly::api {
namespace {

// A fixed buffer, so that reporting a lack of memory needs none.
thread_local std::array<char, 1024> last_error{};

}  // namespace

softly_status report(softly_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

void give_text(const char** text, std::string value) {
  not_null(text, "text", "point to the pointer to set");
  thread_local std::string kept;
  kept = std::move(value);
  *text = kept.c_str();
}

}  // namespace softly::api

const char* softly_last_error() { return softly::api::last_error.data(); }
