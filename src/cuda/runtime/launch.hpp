// The kernels, as the host sees them.
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/rows/plan.hpp"

namespace softly::cuda {

/// A row that fits the chip takes one launch. A split row takes one that reduces and one that finishes.
enum class Phase : uint8_t { whole, reduce, finish };

/// One launch's view of the rows' pieces.
struct Pieces {
  Phase phase;
  int groups;
  int count;  // blocks a row
  // Phase::reduce writes states here, [row][piece]. Phase::finish reads each row's ending, which has taken
  // the place of its first state in the last level of the merge.
  void* scratch;
  int states_per_row;
};

/// Where a problem's kernels go.
struct Queue {
  const core::RowProblem& problem;
  const Limits& limits;
  cudaStream_t stream;
};

struct Launch : Queue {
  const RowPlan& plan;
  Pieces pieces;
};

void launch(const RegisterRows& shape, const Launch& call);
void launch(const TiledRows& shape, const Launch& call);
void launch(const StagedRows& shape, const Launch& call);
void launch(const HeldRows& shape, const Launch& call);
void launch(const TiledColumns& shape, const Launch& call);
void launch(const SpreadColumns& shape, const Launch& call);
void launch(const StagedColumns& shape, const Launch& call);
void launch(const Sum& shape, const Launch& call);

/// Merges the states that Phase::reduce left, in the scratch that follows them, and readies `call.pieces` for
/// Phase::finish.
void launch_merges(Launch& call);

/// Enqueues all the launches of a plan. `scratch` has plan.scratch_bytes.
void execute(const core::RowProblem& problem, const RowPlan& plan, const Limits& limits, void* scratch,
             cudaStream_t stream);

/// A kernel built like the others, for asking the driver which code it runs and what it allows.
const void* probe_kernel();

/// The sampler, whose argument is a SampleJob.
const void* sample_kernel(bool lean);

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
};

/// The grid that the plan gives this launch.
Grid grid_of(const Launch& call);

/// Throws if a grid cannot have so many.
void check_blocks(int64_t rows, int64_t length, int64_t blocks);

void launch_kernel(const void* kernel, const Grid& grid, const Limits& limits, cudaStream_t stream,
                   void** arguments);

template <class... Arguments>
void enqueue(void (*kernel)(Arguments...), const Grid& grid, const Queue& call,
             const Arguments&... arguments) {
  const void* addresses[] = {static_cast<const void*>(&arguments)...};
  check_blocks(call.problem.rows, call.problem.length, grid.blocks);
  launch_kernel(reinterpret_cast<const void*>(kernel), grid, call.limits, call.stream,
                const_cast<void**>(addresses));
}

}  // namespace softly::cuda
