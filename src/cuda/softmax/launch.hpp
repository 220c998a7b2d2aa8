// Launches the kernels of softmax, log_softmax, logsumexp and their gradients.
#pragma once

#include "cuda/rows/launch.hpp"

namespace softly::cuda {

/// Enqueues all the launches of a plan. `scratch` has plan.scratch_bytes.
void execute(const core::RowProblem& problem, const RowPlan& plan, const Limits& limits, void* scratch,
             cudaStream_t stream);

struct SoftmaxLaunch : Launch {
  const core::RowProblem& problem;
};

// Each strategy's file defines its launch, which picks the kernel for the call's operation and types.
void launch(const RegisterRows& shape, const SoftmaxLaunch& call);
void launch(const TiledRows& shape, const SoftmaxLaunch& call);
void launch(const StagedRows& shape, const SoftmaxLaunch& call);
void launch(const RegisterColumns& shape, const SoftmaxLaunch& call);
void launch(const StagedColumns& shape, const SoftmaxLaunch& call);
void launch(const Sum& shape, const SoftmaxLaunch& call);

/// Merges the states that Phase::reduce left, in the scratch that follows them, and readies `call.pieces` for
/// Phase::finish.
void launch_merges(SoftmaxLaunch& call);

}  // namespace softly::cuda
