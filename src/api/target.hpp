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

/// For the calls that Vulkan lacks. It comes before their other checks, which would take buffers for
/// addresses.
void refuse_vulkan(const softly_target* target, const char* what);

}  // namespace softly::api
