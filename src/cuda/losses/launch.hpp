// The losses' kernels, as the host sees them.
#pragma once

#include "cuda/losses/plan.hpp"
#include "cuda/runtime/launch.hpp"

namespace softly::cuda {

struct LossLaunch : Queue {
  const LossPlan& plan;
  int64_t padded_length;
  std::byte* scratch;
};

void launch_direct_loss(const LossLaunch& call);
void launch_staged_loss(const LossLaunch& call);

/// Sums over the batch: before the rows for the gradient's divisor, or after them for the total.
void launch_batch_sums(const LossLaunch& call, bool after_rows);

void launch_state_merge(const core::loss::LossProblem& problem, const Limits& limits, cudaStream_t stream);
void launch_rescale(const core::loss::LossProblem& problem, const Limits& limits, cudaStream_t stream);

}  // namespace softly::cuda
