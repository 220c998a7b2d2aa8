// Where a call runs: its device and stream, what the device allows, and what memory it can reach.
#pragma once

#include "cuda/limits.hpp"
#include "cuda/runtime.hpp"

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

/// The caller's scratch memory, or some from the stream's pool until the work enqueued meanwhile is done.
class Scratch {
 public:
  Scratch(size_t bytes, const Context& context);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  cudaStream_t stream_;
  void* data_ = nullptr;
  bool owned_ = false;
};

}  // namespace softly::cuda
