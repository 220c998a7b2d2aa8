// Lets a binding give calls their scratch from its own allocator. Builds without CUDA have this too.
#pragma once

#include <cstddef>

namespace softly::cuda {

class ScratchSource {
 public:
  ScratchSource() = default;
  ScratchSource(const ScratchSource&) = delete;
  ScratchSource& operator=(const ScratchSource&) = delete;
  virtual ~ScratchSource() = default;

  /// Memory on the call's device, aligned to 16 bytes. The source keeps it for the work that the call
  /// enqueues. It may throw.
  virtual void* lend(size_t bytes) = 0;
};

/// Serves this thread's calls that need scratch and whose target has none.
inline thread_local ScratchSource* scratch_source = nullptr;

}  // namespace softly::cuda
