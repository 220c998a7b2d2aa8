// How a checker reports what it finds.
#pragma once

#include <iomanip>
#include <stdexcept>
#include <string>

#include "core/error.hpp"
#include "harness/numbers.hpp"

namespace softly::test {

template <class... Parts>
[[noreturn, gnu::noinline]] void fault(const Parts&... parts) {
  throw std::runtime_error(core::text(std::setprecision(17), parts...));
}

inline std::string value_text(Dtype dtype, Bits bits) {
  const bool poison = bits == 0x7b7b7b7b7b7b7b7bU >> (64 - 8 * format_of(dtype).bytes);
  return core::text(std::setprecision(17), decode(dtype, bits), " (0x", std::hex, bits,
                    poison ? ", never written)" : ")");
}

}  // namespace softly::test
