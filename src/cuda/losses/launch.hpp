// The losses' kernels, as the host sees them.
#pragma once

#include "cuda/losses/plan.hpp"
#include "cuda/rows/launch.hpp"

namespace softly::cuda {

struct LossLaunch : Launch {
  const LossPlan& loss;
  int64_t padded_length;
  std::byte* scratch;
};

// Each strategy's file defines its launch, which picks the kernel for the call's operation and type.
void launch(const RegisterRows& shape, const LossLaunch& call);
void launch(const TiledRows& shape, const LossLaunch& call);
void launch(const StagedRows& shape, const LossLaunch& call);
void launch(const RegisterColumns& shape, const LossLaunch& call);
void launch(const StagedColumns& shape, const LossLaunch& call);
void launch_merges(LossLaunch& call);

/// Sums over the batch: before the rows for the gradient's divisor, or after them for the total.
void launch_batch_sums(const LossLaunch& call, bool after_rows);

void launch_state_merge(const core::loss::LossProblem& problem, const Limits& limits, cudaStream_t stream);
void launch_rescale(const core::loss::LossProblem& problem, const Limits& limits, cudaStream_t stream);

}  // namespace softly::cuda
