// The caller's target, which names the back end that is to serve a call.
#pragma once

#include "core/backend.hpp"

namespace softly::api {

/// `target` may be null for the default. The result's `backend` is a softly_backend.
softly_target read_target(const softly_target* target);

/// Says why the target's back end has no cell for `what`.
[[noreturn]] void refuse(const char* what, const softly_target& target);

}  // namespace softly::api
