// A valid call of each function of the C interface that can fail and needs no device.
#pragma once

#include "api/spoiler.hpp"

namespace softly::test {

struct EntryPoint {
  const char* name;
  bool plans;
  /// Makes the arguments in the Spoiler, and gives the call.
  std::function<std::function<softly_status()>(Spoiler&)> prepare;
};

const std::vector<EntryPoint>& entry_points();

}  // namespace softly::test
