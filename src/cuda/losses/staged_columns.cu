// Compiles the staged columns for the losses.
#include "cuda/losses/operation.cuh"
#include "cuda/rows/staged_columns.cuh"

namespace softly::cuda {

/// token_stats has no axis but the last.
void launch(const StagedColumns& shape, const LossLaunch& call) {
  losses::with_loss<true, false>(call, [&](const auto& op) { launch(op, shape, call); });
}

}  // namespace softly::cuda
