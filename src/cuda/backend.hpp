// What the tests and the Python module may ask of the CUDA back end.
#pragma once

#include <optional>

#include "cuda/runtime/limits.hpp"

namespace softly::cuda {

/// Makes every later call plan as if its device were no better than `limits`; nullopt undoes it. This is how
/// the tests run an older GPU's code paths on a newer one.
void pose_as(const std::optional<Limits>& limits);

/// Stops asking the driver where each array lies, which is a good part of a small call. The Python module,
/// whose frameworks say so already, calls it once for its own copy of the library before anything runs.
void skip_memory_checks();

}  // namespace softly::cuda
