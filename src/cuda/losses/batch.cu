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

/// Calls `add` with each of a thread's `count` items, which lie `step` apart. It loads them all before it
/// adds any, so that it waits for memory once.
template <class Item, class Add>
SOFTLY_DEVICE void each_item(const Item* item, int64_t step, int count, Add add) {
  constexpr int kMost = LossPlan::kSumFanIn / LossPlan::kSumThreads;
  if (count < kMost) {
#pragma unroll 4
    for (int i = 0; i < count; ++i) add(item[i * step]);
    return;
  }
  const auto items = generate<kMost>([&](int i) { return item[i * step]; });
  unrolled<kMost>([&](int i) { add(items[i]); });
}

/// A thread's sums over the rows from `first` to `end`, a block's threads apart.
template <class W, class Id>
SOFTLY_DEVICE Sums sum_rows(const LossProblem& problem, const Level& level, int64_t first, int64_t end) {
  constexpr int kThreads = LossPlan::kSumThreads;
  const auto* const losses = static_cast<const W*>(level.losses.data);
  const auto* const ids = static_cast<const Id*>(problem.array[kIds].data);
  const int count = core::ceil_div(int(end - first), kThreads);
  const auto each_id = [&](auto add) {
    const int64_t stride = problem.dims[1].stride[kIds];
    if (problem.evenly_spaced >> kIds & 1)
      return each_item(ids + first * stride, kThreads * stride, count, add);
#pragma unroll 1
    for (int64_t row = first; row < end; row += kThreads) add(ids[problem.row_offset(kIds, row)]);
  };

  Sums sums{};
  int counted = 0;
  if (losses) {
    each_item(losses + first, kThreads, count, [&](W loss) {
      sums.loss += loss;
      counted += loss == 0 && signbit(loss) ? 0 : 1;  // -0 marks an ignored row
    });
  }
  if (problem.reduction != Reduction::mean || problem.has_divisor) return sums;
  if (problem.weight.dtype != core::kAbsent) {
    each_id([&](int64_t id) {
      if (id != problem.ignore_index)
        sums.weight += uint64_t(id) < uint64_t(problem.vocab_size) ? problem.weight_of(id) : 1;
    });
    return sums;
  }
  if (!losses) each_id([&](int64_t id) { counted += id != problem.ignore_index ? 1 : 0; });
  return {sums.loss, double(counted)};
}

template <class W, class Id>
__global__ void __launch_bounds__(LossPlan::kSumThreads)
    sum_level(const __grid_constant__ LossProblem problem, const Level level) {
  __shared__ Sums warps[LossPlan::kSumThreads / kWarp];
  const int64_t start = int64_t{blockIdx.x} * LossPlan::kSumFanIn;
  const int64_t end = min(start + LossPlan::kSumFanIn, level.count);
  Sums sums{};
  if (level.from) {
#pragma unroll 4
    for (int64_t i = start + threadIdx.x; i < end; i += LossPlan::kSumThreads) sums = sums + level.from[i];
  } else {
    sums = sum_rows<W, Id>(problem, level, start + threadIdx.x, end);
  }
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
  const core::loss::LossProblem& problem = call.loss.classes;
  losses::Level level{};  // NOLINT(bugprone-invalid-enum-default-initialization): 0 marks an absent array
  level.count = after_rows || !problem.has_divisor ? problem.rows : 0;
  if (after_rows) {
    level.losses = {call.scratch + call.loss.losses_offset, problem.total.dtype};
  } else {
    level.factor = reinterpret_cast<double*>(call.scratch);
  }
  const bool wide_ids = problem.array[core::loss::kIds].dtype == Dtype::i64;
  const auto kernel =
      problem.array[core::loss::kLogits].dtype == Dtype::f64
          ? (wide_ids ? losses::sum_level<double, int64_t> : losses::sum_level<double, int32_t>)
          : (wide_ids ? losses::sum_level<float, int64_t> : losses::sum_level<float, int32_t>);
  auto* room = reinterpret_cast<losses::Sums*>(call.scratch + call.loss.sums_offset);
  for (;;) {
    const int64_t blocks = std::max<int64_t>(core::ceil_div<int64_t>(level.count, LossPlan::kSumFanIn), 1);
    level.to = blocks > 1 ? room : nullptr;
    enqueue(kernel, {blocks, LossPlan::kSumThreads}, call, problem, level);
    if (blocks == 1) return;
    level.count = blocks;
    level.from = std::exchange(room, room + blocks);
  }
}

}  // namespace softly::cuda
