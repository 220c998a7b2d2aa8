// Compiles the sums over the batch for the losses.
#include "cuda/rows/batch.cuh"

#include "cuda/losses/launch.hpp"

namespace softly::cuda {

void launch_batch_sums(const LossLaunch& call, bool after_rows) {
  const core::loss::LossProblem& problem = call.loss.classes;
  const auto with_ids = [&](auto id) {
    launch_batch_sums<decltype(id), core::loss::kIds>(problem, call.loss.batch, call, call.scratch,
                                                      after_rows, problem.scale);
  };
  problem.array[core::loss::kIds].dtype == Dtype::i64 ? with_ids(int64_t{}) : with_ids(int32_t{});
}

}  // namespace softly::cuda
