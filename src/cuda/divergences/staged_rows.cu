// Compiles the staged rows, the merge of split ones and the sums over the batch, for the divergences.
#include "cuda/divergences/operation.cuh"
#include "cuda/rows/batch.cuh"
#include "cuda/rows/merge.cuh"
#include "cuda/rows/staged_rows.cuh"

namespace softly::cuda {

void launch(const StagedRows& shape, const DivergenceLaunch& call) {
  const auto launch_with = [&](const auto& op) { launch(op, shape, call); };
  if (call.problem.shapes(0) || call.problem.shapes(1))
    return divergences::with_divergence(call, launch_with);
  divergences::with_divergence<false>(call, launch_with);
}

void launch_merges(DivergenceLaunch& call) {
  divergences::with_divergence(call, [&](const auto& op) { launch_merges(op, call); });
}

void launch_batch_sums(const DivergenceLaunch& call, bool after_rows) {
  launch_batch_sums<uint8_t, core::divergence::kCounted>(call.problem, call.divergence.batch, call,
                                                         call.scratch, after_rows,
                                                         call.problem.scale[call.problem.side]);
}

}  // namespace softly::cuda
