#include "cuda/losses/plan.hpp"

#include <algorithm>
#include <bit>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace {

using namespace core::loss;
using core::ceil_div;

/// A short row gets a lane for so many elements.
constexpr int kLaneElements = 8;

/// With so many columns side by side, a warp's loads are whole sectors, and a few lanes take a column of any
/// height.
constexpr int kFewestColumns = 16;
constexpr int kColumnLanes = 4;

/// About the threads that a large GPU runs at once. A rescaling that has nothing to do then takes one wave.
constexpr int kRescaleThreads = 1 << 18;

int lanes_for(int64_t length, int most) {
  return int(std::bit_ceil(uint64_t(std::min<int64_t>(ceil_div<int64_t>(length, kLaneElements), most))));
}

int choose_lanes(const LossProblem& rows) {
  if (rows.has(kFromState) && !rows.has(kGradient)) return 1;
  if (!rows.along_last_axis && rows.inner >= kFewestColumns) return rows.length <= kWarp ? 1 : kColumnLanes;
  return rows.length <= tuning::longest_short_row(element_size(rows)) ? lanes_for(rows.length, kWarp) : 0;
}

/// Takes log_softmax's pieces and parts, and so its order of additions.
RowPlan plan_staged(const LossProblem& rows, const Limits& limits) {
  core::RowProblem plain = rows;  // NOLINT(cppcoreguidelines-slicing)
  static_cast<core::Settings&>(plain) = {.operation = Operation::logsumexp};
  std::fill(plain.array + 1, std::end(plain.array), core::Array{});
  RowPlan plan = plan_long_rows(plain, limits);

  // A loss's state is larger.
  auto& shape = std::get<StagedRows>(plan.strategy);
  constexpr int kTimes = LossPlan::kStateFields / 2;
  const int more = round_up(
      (kTimes - 1) * state_size(plain) * shape.parts * int(plan.split ? 1 : plan.pieces), kLineBytes);
  shape.parts_offset += more;
  plan.shared_bytes += more;
  plan.scratch_bytes *= rows.has(kFromState) ? 0 : kTimes;
  plan.split |= rows.has(kFromState);  // with a given state nothing is merged, so no cluster is needed
  return plan;
}

}  // namespace

LossPlan plan_loss(const LossProblem& problem, const Limits& limits) {
  LossPlan plan{problem, 0, {}, false, 0, 0, 0, 0};
  plan.classes.length = plan.classes.dims[0].extent = problem.classes;
  plan.lanes = choose_lanes(plan.classes);
  if (plan.lanes == 0) plan.staged = plan_staged(plan.classes, limits);

  const bool divisor_is_known = problem.has_divisor && problem.divisor_array.dtype == core::kAbsent;
  plan.finds_divisor = problem.reduction == Reduction::mean && problem.has(kGradient) && !divisor_is_known;
  const bool has_total = problem.total.dtype != core::kAbsent;
  int64_t sums = 0;
  for (int64_t level = problem.rows; level > LossPlan::kSumFanIn; sums += level)
    level = ceil_div<int64_t>(level, LossPlan::kSumFanIn);
  plan.sums_offset = plan.finds_divisor ? 16 : 0;
  plan.losses_offset = plan.sums_offset + (has_total || plan.finds_divisor ? sums * 2 * sizeof(double) : 0);
  plan.states_offset =
      plan.losses_offset + (has_total ? round_up<size_t>(problem.rows * work_size(problem), 16) : 0);
  plan.scratch_bytes = plan.states_offset + plan.staged.scratch_bytes;
  return plan;
}

RescalePlan plan_rescale(const core::RowProblem& problem) {
  const int lanes = problem.inner > 1 ? 1 : lanes_for(problem.length, LossPlan::kThreads);
  const int64_t wanted = ceil_div<int64_t>(kRescaleThreads / lanes, problem.rows);
  const int64_t length =
      std::clamp<int64_t>(ceil_div(problem.length, wanted), int64_t{lanes} * kWarp, 1 << 30);
  return {lanes, int(ceil_div(problem.length, length)), int(length)};
}

}  // namespace softly::cuda
