#include "cuda/runtime/launch.hpp"

#include <limits>

#include "cuda/runtime/runtime.hpp"

namespace softly::cuda {

/// Kernels count blocks and pieces in an int, and round up to whole merges.
void check_blocks(int64_t rows, int64_t length, int64_t blocks) {
  if (blocks <= std::numeric_limits<int>::max() - RowPlan::kFanIn) return;
  core::fail(SOFTLY_BAD_VALUE, "the call has ", rows, " rows of ", length, ", which takes ", blocks,
             " blocks; one CUDA call allows fewer than 2^31");
}

Grid grid_of(const Launch& call) {
  return {.blocks = call.plan.groups * call.pieces.count,
          .threads = call.plan.threads,
          .shared_bytes = call.plan.shared_bytes,
          .cluster = call.plan.split ? 1 : call.pieces.count};
}

void launch_kernel(const void* kernel, const Grid& grid, const Limits& limits, cudaStream_t stream,
                   void** arguments) {
  if (grid.shared_bytes > kDefaultSharedBytes || grid.cluster > kPortableClusterSize) {
    raise_limits(kernel, limits.shared_bytes, grid.cluster > kPortableClusterSize);
  }
  ClusterLaunch launch(unsigned(grid.blocks), grid.threads, grid.shared_bytes, grid.cluster, stream);
  check(cudaLaunchKernelExC(&launch.config, kernel, arguments), "launching a kernel");
}

void execute(const core::RowProblem& problem, const RowPlan& plan, const Limits& limits, void* scratch,
             cudaStream_t stream) {
  check_blocks(problem.rows, problem.length, plan.groups * plan.pieces);
  Launch call{{problem, limits, stream},
              plan,
              {plan.split ? Phase::reduce : Phase::whole, int(plan.groups), int(plan.pieces), scratch,
               int(plan.pieces)}};
  const auto run = [&] { std::visit([&](const auto& shape) { launch(shape, call); }, plan.strategy); };
  run();
  if (!plan.split) return;
  launch_merges(call);
  if (!problem.reduces()) run();
}

}  // namespace softly::cuda
