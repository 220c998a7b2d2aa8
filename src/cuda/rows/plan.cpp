// Picks the strategy for a pass over rows, and defines the helpers that the strategies' planners share.
#include <softly/detail/scale.hpp>

#include <algorithm>
#include <bit>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

using core::RowProblem;

bool is_general(const RowProblem& problem) {
  return core::has_options(problem) ||
         !(work_size(problem) == 8 ? detail::split_scale<double>(problem.scale).plain()
                                   : detail::split_scale<float>(problem.scale).plain());
}

bool steps_in_packs(const RowProblem& problem, core::Operand operand, int along) {
  const core::Array& array = problem.array[operand];
  auto bits = reinterpret_cast<uintptr_t>(array.data);
  for (int d = 0; d < problem.rank; ++d) {
    if (d != along) bits |= problem.dims[d].stride[operand] * core::size_of(array.dtype);
  }
  return bits % 16 == 0;
}

void make_split(RowPlan& plan, const RowProblem& problem) {
  plan.split = true;
  int64_t states = plan.pieces;
  for (int64_t level = states; level > RowPlan::kFanIn; states += level)
    level = core::ceil_div<int64_t>(level, RowPlan::kFanIn);
  plan.scratch_bytes = size_t(problem.rows * states * state_size(problem));
}

bool aligned_alike(const RowProblem& problem) {
  const auto address = [&](core::Operand operand) {
    return reinterpret_cast<uintptr_t>(problem.array[operand].data);
  };
  auto bits = address(core::kInput) - address(core::kOutput);
  for (int d = 0; d < problem.rank; ++d) {
    bits |= (problem.dims[d].stride[core::kInput] - problem.dims[d].stride[core::kOutput]) *
            element_size(problem);
  }
  return bits % 16 == 0 && output_size(problem) == element_size(problem);
}

AddressRange address_range(const RowProblem& problem, core::Operand operand) {
  const int size = core::size_of(problem.array[operand].dtype);
  const auto data = reinterpret_cast<uintptr_t>(problem.array[operand].data);
  AddressRange range{data, data + size};
  for (int d = 0; d < problem.rank; ++d)
    range.extend(problem.dims[d].extent, problem.dims[d].stride[operand] * size);
  return range;
}

static RowPlan plan_sum(const RowProblem& problem) {
  // Threads go across a sector of columns at least, and across a line of them when there are plenty.
  const int across = problem.inner == 1 ? 1 : problem.rows >= tuning::kPlentyOfSums ? kWarp : 8;
  const auto wanted = std::bit_ceil(uint64_t(problem.length / tuning::kTermsPerThread));
  const int down = int(std::min<uint64_t>(wanted, Sum::kMostThreads / across));
  const int threads = std::max(tuning::kMostThreads, down * across);
  return {.strategy = Sum{down},
          .threads = threads,
          .groups = core::ceil_div<int64_t>(problem.rows, threads / down)};
}

RowPlan plan(const RowProblem& problem, const Limits& limits) {
  if (problem.pass == core::Pass::sum) return plan_sum(problem);
  if (problem.inner > 1) {
    const bool staged = tuning::stages_columns(problem.inner * element_size(problem)) && !is_general(problem);
    return staged ? plan_staged_columns(problem, limits) : plan_tiled_columns(problem, limits);
  }
  const bool fits_a_warp = problem.length <= tuning::longest_short_row(element_size(problem));
  return fits_a_warp && !is_general(problem) ? plan_short_rows(problem, limits)
                                             : plan_long_rows(problem, limits);
}

}  // namespace softly::cuda
