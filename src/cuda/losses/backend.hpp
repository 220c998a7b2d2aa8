// The losses on CUDA.
#pragma once

#include "core/losses/problem.hpp"

namespace softly::cuda {

void run_loss(const core::loss::LossProblem& problem, const softly_target& target);

/// For cross_entropy and token_stats. The other tasks need none.
size_t loss_scratch_size(const core::loss::LossProblem& problem, const softly_target& target);

}  // namespace softly::cuda
