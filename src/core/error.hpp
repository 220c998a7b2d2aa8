// How the library's insides report a failure. The C entry points turn it into a status and a message.
#pragma once

#include <softly/error.hpp>

#include <cstdint>
#include <sstream>
#include <string>

namespace softly::core {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

/// "1 row", or "2 rows".
inline std::string counted(int64_t number, const char* noun) {
  return text(number, " ", noun, number == 1 ? "" : "s");
}

/// A message names the argument, what was given and what is allowed.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(softly_status status, const Parts&... parts) {
  throw Error(status, text(parts...));
}

}  // namespace softly::core
