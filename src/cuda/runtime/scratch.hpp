// The temporary device memory of one call.
#pragma once

#include "cuda/runtime/context.hpp"

namespace softly::cuda {

struct KeptBlock;

/// Memory for the work that is enqueued on the call's stream while it lives. It comes from the first of
/// these: the target's scratch, the thread's ScratchSource, softly's memory pool, and the kept blocks. A
/// small call that is being captured passes over the pool, which would add allocation nodes to its graph.
class Scratch {
 public:
  Scratch(size_t bytes, const Context& context);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void allocate(size_t bytes, int device);

  cudaStream_t stream_;
  void* data_ = nullptr;
  bool pooled_ = false;
  KeptBlock* block_ = nullptr;  // to give back
};

/// softly's memory pool on a device, or null if the device can have none.
cudaMemPool_t scratch_pool(int device);

/// Makes later calls act as if their device had no memory pools, like some virtual GPUs. It is for the tests.
void pose_without_pools(bool pose);

}  // namespace softly::cuda
