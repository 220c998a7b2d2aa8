// Merges the states of a vocabulary that is split into shards. Each thread takes one row.
#include "cuda/losses/launch.hpp"
#include "cuda/losses/state.cuh"

namespace softly::cuda {
namespace losses {
namespace {

template <class W>
__global__ void merge_shards(const __grid_constant__ LossProblem problem) {
  const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (row >= problem.rows) return;
  const auto shard = [&](int64_t i) {
    return StoredState<W>(problem, kLogits, row, i * problem.dims[0].stride[kLogits]);
  };
  const W slope2 = shard(0)[kStateSlope2];
  const detail::Scale<W> scale{1, shard(0)[kStateShrink], 1, slope2 * W(0.6931471805599453), slope2};
  const StoredState<W> merged(problem, kToState, row);
  W held = 0;
  for (int64_t i = 0; i < problem.length; ++i) held += shard(i)[kStateHeld];
  const LossReduction<W> reduction(scale, 1 << 23);
  const auto state = [&](int i) { return shard(i).read(); };
  const int count = int(problem.length);
  const bool greedy = slope2 == kGreedyRate;
  merged.write(greedy ? merge_leaders<W>(Team{1}, count, state)
                      : reduction.merge_all(Team{1}, count, state, true, true),
               scale, held, greedy);

  // All shards but the one that holds an id have -inf for it.
  for (int64_t item = kStatePicked; item < kStatePicked + problem.ids; ++item) {
    W picked = -kInfinity<W>;
    for (int64_t i = 0; i < problem.length; ++i) picked = larger(picked, shard(i)[item]);
    merged[item] = picked;
  }
}

}  // namespace
}  // namespace losses

void launch_state_merge(const core::loss::LossProblem& problem, const Limits& limits, cudaStream_t stream) {
  check_blocks(problem.rows, problem.length, problem.length);  // the merge counts the shards in an int too
  const bool wide = problem.array[core::loss::kLogits].dtype == Dtype::f64;
  enqueue(wide ? losses::merge_shards<double> : losses::merge_shards<float>,
          {core::ceil_div<int64_t>(problem.rows, LossPlan::kThreads), LossPlan::kThreads},
          {problem, limits, stream}, problem);
}

}  // namespace softly::cuda
