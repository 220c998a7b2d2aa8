// From the caller's target to the back end that serves it.
#pragma once

#include "core/backend.hpp"

namespace softly::api {

struct CheckedTarget {
  const core::BackendFunctions& backend;
  softly_target settings;
};

/// `target` may be null for the default.
CheckedTarget check_target(const softly_target* target);

}  // namespace softly::api
