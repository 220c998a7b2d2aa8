// Sums the rows' values over the batch, and their weights for the mean's divisor. Both sums are in f64, in a
// fixed tree. A row has an Id in the operand `Ids`, and counts unless that is the problem's ignore_index.
// Flags serve as ids too, and give no row a weight.
#pragma once

#include <utility>

#include "cuda/rows/lanes.cuh"
#include "cuda/rows/plan_batch.hpp"
#include "cuda/runtime/launch.hpp"

namespace softly::cuda {
namespace batch {

struct Sums {
  double value;
  double weight;

  SOFTLY_DEVICE Sums operator+(const Sums& other) const {
    return {value + other.value, weight + other.weight};
  }

  SOFTLY_DEVICE void add_across(Team team) {
    value = team.reduce(value, Plus{});
    weight = team.reduce(weight, Plus{});
  }
};

/// One level of the tree, which is one launch.
struct Level {
  int64_t count;
  const Sums* from;    // or null for the rows themselves
  core::Array values;  // absent before the rows have run
  Sums* to;            // or null for the last level
  double* factor;      // where the last level writes numerator / divisor; if null, it writes the total
  double numerator;
};

/// Calls `add` with each of a thread's `count` items, which lie `step` apart. It loads them all before it
/// adds any, so that it waits for memory once.
template <class Item, class Add>
SOFTLY_DEVICE void each_item(const Item* item, int64_t step, int count, Add add) {
  constexpr int kMost = BatchPlan::kFanIn / BatchPlan::kThreads;
  if (count < kMost) {
#pragma unroll 4
    for (int i = 0; i < count; ++i) add(item[i * step]);
    return;
  }
  const auto items = generate<kMost>([&](int i) { return item[i * step]; });
  unrolled<kMost>([&](int i) { add(items[i]); });
}

/// A thread's sums over the rows from `first` to `end`, a block's threads apart.
template <class W, class Id, core::Operand Ids, class Problem>
SOFTLY_DEVICE Sums sum_rows(const Problem& problem, const Level& level, int64_t first, int64_t end) {
  constexpr int kThreads = BatchPlan::kThreads;
  const auto* const values = static_cast<const W*>(level.values.data);
  const auto* const ids = static_cast<const Id*>(problem.array[Ids].data);
  const int count = core::ceil_div(int(end - first), kThreads);
  const auto each_id = [&](auto add) {
    const int64_t stride = problem.dims[1].stride[Ids];
    if (problem.evenly_spaced >> Ids & 1)
      return each_item(ids + first * stride, kThreads * stride, count, add);
#pragma unroll 1
    for (int64_t row = first; row < end; row += kThreads) add(ids[problem.row_offset(Ids, row)]);
  };

  Sums sums{};
  int counted = 0;
  if (values) {
    each_item(values + first, kThreads, count, [&](W value) {
      sums.value += value;
      counted += value == 0 && signbit(value) ? 0 : 1;  // -0 marks an ignored row
    });
  }
  if (problem.reduction != Reduction::mean || problem.has_divisor) return sums;
  if constexpr (sizeof(Id) > 1) {
    if (problem.weight.dtype != core::kAbsent) {
      each_id([&](int64_t id) {
        if (id != problem.ignore_index)
          sums.weight += uint64_t(id) < uint64_t(problem.vocab_size) ? problem.weight_of(id) : 1;
      });
      return sums;
    }
  }
  if (!values) each_id([&](int64_t id) { counted += id != problem.ignore_index ? 1 : 0; });
  return {sums.value, double(counted)};
}

template <class W, class Id, core::Operand Ids, class Problem>
__global__ void __launch_bounds__(BatchPlan::kThreads)
    sum_level(const __grid_constant__ Problem problem, const Level level) {
  __shared__ Sums warps[BatchPlan::kThreads / kWarp];
  const int64_t start = int64_t{blockIdx.x} * BatchPlan::kFanIn;
  const int64_t end = min(start + BatchPlan::kFanIn, level.count);
  Sums sums{};
  if (level.from) {
#pragma unroll 4
    for (int64_t i = start + threadIdx.x; i < end; i += BatchPlan::kThreads) sums = sums + level.from[i];
  } else {
    sums = sum_rows<W, Id, Ids>(problem, level, start + threadIdx.x, end);
  }
  sums.add_across(Team{kWarp});
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = sums;
  __syncthreads();  // the first warp must not read the others' sums before they are written
  if (threadIdx.x >= kWarp) return;
  const Team team{BatchPlan::kThreads / kWarp};
  sums = warps[team.rank()];
  sums.add_across(team);
  if (threadIdx.x != 0) return;

  const double divisor = problem.reduction != Reduction::mean ? 1
                         : problem.has_divisor                ? problem.given_divisor()
                                                              : sums.weight;
  if (level.to) {
    level.to[blockIdx.x] = sums;
  } else if (level.factor) {
    *level.factor = level.numerator / divisor;
  } else if (problem.total.dtype == Dtype::f64) {
    *static_cast<double*>(problem.total.data) = sums.value / divisor;
  } else {
    *static_cast<float*>(problem.total.data) = float(sums.value / divisor);
  }
}

}  // namespace batch

/// Before the rows, it leaves numerator / divisor at the start of `scratch`. After them, it writes the total.
template <class Id, core::Operand Ids, class Problem>
void launch_batch_sums(const Problem& problem, const BatchPlan& plan, const Queue& queue, std::byte* scratch,
                       bool after_rows, double numerator) {
  batch::Level level{};  // NOLINT(bugprone-invalid-enum-default-initialization): 0 marks an absent array
  level.count = after_rows || !problem.has_divisor ? problem.rows : 0;
  level.numerator = numerator;
  if (after_rows) {
    level.values = {scratch + plan.values_offset, problem.total.dtype};
  } else {
    level.factor = reinterpret_cast<double*>(scratch);
  }
  const auto kernel = problem.array[core::kInput].dtype == Dtype::f64
                          ? batch::sum_level<double, Id, Ids, Problem>
                          : batch::sum_level<float, Id, Ids, Problem>;
  auto* room = reinterpret_cast<batch::Sums*>(scratch + plan.sums_offset);
  for (;;) {
    const int64_t blocks = std::max<int64_t>(core::ceil_div<int64_t>(level.count, BatchPlan::kFanIn), 1);
    level.to = blocks > 1 ? room : nullptr;
    enqueue(kernel, {blocks, BatchPlan::kThreads}, queue, problem, level);
    if (blocks == 1) return;
    level.count = blocks;
    level.from = std::exchange(room, room + blocks);
  }
}

}  // namespace softly::cuda
