// Scratch memory that needs no memory pool: blocks from cudaMalloc, which are kept for later calls because
// cudaFree waits for the device. Their sizes are powers of two, so that few serve all calls.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>

namespace softly::cuda {

struct KeptBlock {
  void* data = nullptr;
  size_t bytes = 0;
  std::atomic<bool> taken = true;    // by a call that is enqueuing its work, or by a graph
  unsigned long long stream_id = 0;  // of the last call that took it
  cudaEvent_t last_use = nullptr;    // follows that call's work
};

/// A block for work on `stream`, which is not being captured. If memory runs out, this frees the blocks that
/// nobody has taken, and only then waits.
KeptBlock& take_block(cudaStream_t stream, size_t bytes);

/// Lets that stream's later calls have the block at once, and others when the work enqueued so far is done.
void give_back(KeptBlock& block, cudaStream_t stream) noexcept;

/// Memory that is the graph's alone, until it and all its clones and instances are destroyed and have run.
void* take_block_for(cudaGraph_t graph, size_t bytes);

}  // namespace softly::cuda
