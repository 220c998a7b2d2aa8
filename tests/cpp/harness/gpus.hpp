// The GPUs that the tests plan for, and pose as.
#pragma once

#include "cuda/runtime/limits.hpp"

namespace softly::cuda {

constexpr Limits kTuring{75, 64 << 10, 1};
constexpr Limits kAmpere{86, 99 << 10, 1};
constexpr Limits kHopper{90, 227 << 10, 16};
constexpr Limits kSmallGreenContext{90, 227 << 10, 2};  // on a Hopper
constexpr Limits kDesktopBlackwell{120, 99 << 10, 8};

}  // namespace softly::cuda
