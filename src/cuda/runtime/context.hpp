// Where a call runs: its device and stream, what they allow, and what memory the device can reach.
#pragma once

#include "cuda/runtime/limits.hpp"
#include "cuda/runtime/runtime.hpp"

namespace softly::cuda {

/// Makes the target's device current for its own lifetime.
class Context {
 public:
  explicit Context(const softly_target& target);

  [[nodiscard]] bool capturing() const;

  /// A kernel that touched memory beyond its device's reach would ruin the caller's whole CUDA context.
  void check_reachable(const char* name, const void* data) const;

  const softly_target& target;
  CurrentDevice device;
  cudaStream_t stream;
  Limits limits;
};

}  // namespace softly::cuda
