// Sums the losses over the batch, and the targets' weights for the mean's divisor. Both sums are in f64, in a
// fixed tree.
#include <utility>

#include "cuda/losses/launch.hpp"
#include "cuda/losses/state.cuh"

namespace softly::cuda {
namespace losses {
namespace {

struct Sums {
  double loss;
  double weight;

  SOFTLY_DEVICE Sums operator+(const Sums& other) const { return {loss + other.loss, weight + other.weight}; }

  SOFTLY_DEVICE void add_across(Team team) {
    loss = team.reduce(loss, Plus{});
    weight = team.reduce(weight, Plus{});
  }
};

/// One level of the tree, which is one launch.
struct Level {
  int64_t count;
  const Sums* from;    // or null for the rows themselves
  core::Array losses;  // absent before the rows have run
  Sums* to;            // or null for the last level
  double* factor;      // where the last level writes scale / divisor; if null, it writes the total
};

SOFTLY_DEVICE Sums of_row(const LossProblem& problem, const Level& level, int64_t row) {
  const double loss = level.losses.dtype != core::kAbsent ? core::read_real(level.losses, row) : 0;
  if (problem.reduction != Reduction::mean || problem.has_divisor) return {loss, 0};
  const int64_t id = core::read_count(problem.array[kIds], problem.row_offset(kIds, row));
  return {loss, id == problem.ignore_index                    ? 0
                : uint64_t(id) < uint64_t(problem.vocab_size) ? problem.weight_of(id)
                                                              : 1};
}

__global__ void __launch_bounds__(LossPlan::kSumThreads)
    sum_level(const __grid_constant__ LossProblem problem, const Level level) {
  __shared__ Sums warps[LossPlan::kSumThreads / kWarp];
  const int64_t first = int64_t{blockIdx.x} * LossPlan::kSumFanIn;
  Sums sums{};
#pragma unroll 4
  for (int64_t i = first + threadIdx.x; i < min(first + LossPlan::kSumFanIn, level.count);
       i += LossPlan::kSumThreads)
    sums = sums + (level.from ? level.from[i] : of_row(problem, level, i));
  sums.add_across(Team{kWarp});
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = sums;
  __syncthreads();  // the first warp must not read the others' sums before they are written
  if (threadIdx.x >= kWarp) return;
  const Team team{LossPlan::kSumThreads / kWarp};
  sums = warps[team.rank()];
  sums.add_across(team);
  if (threadIdx.x != 0) return;

  const double divisor = problem.reduction != Reduction::mean ? 1
                         : problem.has_divisor                ? problem.given_divisor()
                                                              : sums.weight;
  if (level.to) {
    level.to[blockIdx.x] = sums;
  } else if (level.factor) {
    *level.factor = problem.scale / divisor;
  } else if (problem.total.dtype == Dtype::f64) {
    *static_cast<double*>(problem.total.data) = sums.loss / divisor;
  } else {
    *static_cast<float*>(problem.total.data) = float(sums.loss / divisor);
  }
}

}  // namespace
}  // namespace losses

void launch_batch_sums(const LossLaunch& call, bool after_rows) {
  const core::loss::LossProblem& problem = call.plan.classes;
  losses::Level level{};  // NOLINT(bugprone-invalid-enum-default-initialization): 0 marks an absent array
  level.count = after_rows || !problem.has_divisor ? problem.rows : 0;
  if (after_rows) {
    level.losses = {call.scratch + call.plan.losses_offset, problem.total.dtype};
  } else {
    level.factor = reinterpret_cast<double*>(call.scratch);
  }
  auto* room = reinterpret_cast<losses::Sums*>(call.scratch + call.plan.sums_offset);
  for (;;) {
    const int64_t blocks = std::max<int64_t>(core::ceil_div<int64_t>(level.count, LossPlan::kSumFanIn), 1);
    level.to = blocks > 1 ? room : nullptr;
    enqueue(losses::sum_level, {blocks, LossPlan::kSumThreads}, call, problem, level);
    if (blocks == 1) return;
    level.count = blocks;
    level.from = std::exchange(room, room + blocks);
  }
}

}  // namespace softly::cuda
