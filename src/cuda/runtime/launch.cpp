#include "cuda/runtime/launch.hpp"

#include "cuda/runtime/runtime.hpp"

namespace softly::cuda {

void check_blocks(int64_t rows, int64_t length, int64_t blocks) {
  if (blocks <= kMostBlocks) return;
  core::fail(SOFTLY_BAD_VALUE, "the call has ", rows, " rows of ", length, ", which takes ", blocks,
             " blocks; one CUDA call allows fewer than 2^31");
}

void launch_kernel(const void* kernel, const Grid& grid, const Limits& limits, cudaStream_t stream,
                   void** arguments) {
  if (grid.shared_bytes > kDefaultSharedBytes || grid.cluster > kPortableClusterSize) {
    raise_limits(kernel, limits.shared_bytes, grid.cluster > kPortableClusterSize);
  }
  ClusterLaunch launch(unsigned(grid.blocks), grid.threads, grid.shared_bytes, grid.cluster, stream);
  if (grid.overlaps && limits.architecture >= 90)
    launch.add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
  check(cudaLaunchKernelExC(&launch.config, kernel, arguments), "launching a kernel");
}

}  // namespace softly::cuda
