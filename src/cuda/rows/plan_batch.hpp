// How the rows' values of a loss or a divergence are summed, and where that lies in scratch memory.
#pragma once

#include "core/scoring.hpp"

namespace softly::cuda {

struct BatchPlan {
  /// A block sums this many rows' values or weights, or as many of such sums.
  static constexpr int kThreads = 512;
  static constexpr int kFanIn = 16 * kThreads;

  /// The gradient needs a divisor that only the device knows. Scratch memory then starts with a factor over
  /// it.
  bool finds_divisor;
  size_t sums_offset;
  size_t values_offset;
  size_t bytes;
};

template <int N>
BatchPlan plan_batch(const core::ScoringProblem<N>& problem) {
  const bool divisor_is_known = problem.has_divisor && problem.divisor_array.dtype == core::kAbsent;
  const bool has_total = problem.total.dtype != core::kAbsent;
  int64_t sums = 0;
  for (int64_t level = problem.rows; level > BatchPlan::kFanIn; sums += level)
    level = core::ceil_div<int64_t>(level, BatchPlan::kFanIn);
  BatchPlan plan{};
  plan.finds_divisor =
      problem.reduction == Reduction::mean && problem.has(core::kOutput) && !divisor_is_known;
  plan.sums_offset = plan.finds_divisor ? 16 : 0;
  plan.values_offset = plan.sums_offset + (has_total || plan.finds_divisor ? sums * 2 * sizeof(double) : 0);
  plan.bytes =
      plan.values_offset +
      (has_total ? core::round_up<size_t>(problem.rows * core::size_of(problem.total.dtype), 16) : 0);
  return plan;
}

}  // namespace softly::cuda
