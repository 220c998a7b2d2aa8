// From the caller's target to the back end that serves it.
#pragma once

#include "core/backend.hpp"

namespace softly::api {

struct CheckedTarget {
  const core::BackendFunctions& backend;
  softly_target settings;
};

/// In both, `target` may be null for the default. Reading it asks nothing of its back end.
softly_target read_target(const softly_target* target);
CheckedTarget check_target(const softly_target* target);

}  // namespace softly::api
