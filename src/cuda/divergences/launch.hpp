// The divergences' kernels, as the host sees them.
#pragma once

#include "cuda/divergences/plan.hpp"
#include "cuda/rows/launch.hpp"

namespace softly::cuda {

struct DivergenceLaunch : Launch {
  const core::divergence::DivergenceProblem& problem;
  const DivergencePlan& divergence;
  std::byte* scratch;
};

// Each strategy's file defines its launch, which picks the kernel for the call's kind and type.
void launch(const RegisterRows& shape, const DivergenceLaunch& call);
void launch(const TiledRows& shape, const DivergenceLaunch& call);
void launch(const StagedRows& shape, const DivergenceLaunch& call);
void launch(const RegisterColumns& shape, const DivergenceLaunch& call);
void launch_merges(DivergenceLaunch& call);

/// Sums over the batch: before the rows for the gradient's divisor, or after them for the total.
void launch_batch_sums(const DivergenceLaunch& call, bool after_rows);

}  // namespace softly::cuda
