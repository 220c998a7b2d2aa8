// Enqueues any kernel on a stream, with the shared memory and the cluster size that it asks for.
#pragma once

#include <cuda_runtime_api.h>

#include <climits>

#include "core/problem.hpp"
#include "cuda/runtime/limits.hpp"

namespace softly::cuda {

/// The stream that a call's kernels go to. The extents are there for the message of check_blocks().
struct Queue {
  const core::Extents& extents;
  const Limits& limits;
  cudaStream_t stream;
};

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
  bool overlaps = false;  // it may start beside the kernel before it, and calls overlap::await_earlier()
};

/// Kernels count blocks in an int, and need some room to round that count up.
constexpr int kMostBlocks = INT_MAX - 256;

/// Throws if `blocks` exceeds kMostBlocks. The message names the call's `rows` of `length`.
void check_blocks(int64_t rows, int64_t length, int64_t blocks);

void launch_kernel(const void* kernel, const Grid& grid, const Limits& limits, cudaStream_t stream,
                   void** arguments);

template <class... Arguments>
void enqueue(void (*kernel)(Arguments...), const Grid& grid, const Queue& call,
             const Arguments&... arguments) {
  const void* addresses[] = {static_cast<const void*>(&arguments)...};
  check_blocks(call.extents.rows, call.extents.length, grid.blocks);
  launch_kernel(reinterpret_cast<const void*>(kernel), grid, call.limits, call.stream,
                const_cast<void**>(addresses));
}

}  // namespace softly::cuda
