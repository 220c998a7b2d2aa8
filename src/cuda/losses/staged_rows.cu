// Compiles the staged rows, and the merge of split ones, for the losses.
#include "cuda/losses/operation.cuh"
#include "cuda/rows/merge.cuh"
#include "cuda/rows/staged_rows.cuh"

namespace softly::cuda {

void launch(const StagedRows& shape, const LossLaunch& call) {
  losses::with_loss<false>(call, [&](const auto& op) { launch(op, shape, call); });
}

void launch_merges(LossLaunch& call) {
  losses::with_loss<false>(call, [&](const auto& op) { launch_merges(op, call); });
}

}  // namespace softly::cuda
