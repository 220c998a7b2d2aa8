#include "cuda/losses/plan.hpp"

#include <algorithm>
#include <bit>

#include "cuda/rows/planner.hpp"

namespace softly::cuda {
namespace {

using namespace core::loss;
using core::ceil_div;

/// A rescaling gives a short row a lane for so many elements.
constexpr int kLaneElements = 8;

/// About the threads that a large GPU runs at once. A rescaling that has nothing to do then takes one wave.
constexpr int kRescaleThreads = 1 << 18;

int lanes_for(int64_t length, int most) {
  return int(std::bit_ceil(uint64_t(std::min<int64_t>(ceil_div<int64_t>(length, kLaneElements), most))));
}

/// The usual reader has a whole vocabulary with no padding and no states, one id a row, a positive scale, and
/// no class weights in the label smoothing. Its upstream gradients have the working type, and 32 bits reach
/// all that a row has one of.
bool has_usual_options(const LossProblem& loss, int64_t padded_length, int work_size) {
  const bool is_whole =
      loss.vocab_start == 0 && loss.vocab_size == loss.length && padded_length == loss.length;
  const bool weighs = loss.label_smoothing > 0 && loss.weight.dtype != core::kAbsent;
  bool usual = is_whole && !loss.has(kFromState) && !loss.has(kToState) && loss.ids == 1 && !weighs &&
               loss.scale >= 0x1p-60 && have_short_steps(loss);
  for (core::Operand operand = kUpstream; usual && operand < kOperandCount; ++operand) {
    if (!loss.has(operand)) continue;
    int64_t reach = 0;
    for (int d = 1; d < loss.rank; ++d)
      reach += (loss.dims[d].extent - 1) * std::abs(loss.dims[d].stride[operand]);
    usual = reach <= INT32_MAX && (operand >= kIds || core::size_of(loss.array[operand].dtype) == work_size);
  }
  return usual;
}

/// Plans the logits and their gradient as log_softmax's input and output, and so takes its order of
/// additions.
RowPlan plan_rows(const LossProblem& loss, int64_t padded_length, const Limits& limits) {
  core::RowProblem rows = rows_of(loss, {kLogits, kGradient});
  rows.operation = loss.has(kGradient) ? Operation::log_softmax : Operation::logsumexp;
  const Demands demands{.reader = Reader::per_row,
                        .usual = has_usual_options(loss, padded_length, work_size(rows)),
                        .stages_columns = true,
                        .state_size = LossPlan::kStateFields * work_size(rows),
                        .is_loss = true};
  RowPlan planned = plan(rows, demands, limits);
  if (loss.has(kFromState)) leave_unmerged(planned);
  return planned;
}

}  // namespace

LossPlan plan_loss(const LossProblem& problem, const Limits& limits) {
  LossPlan plan{problem, plan_batch(problem), {}};
  plan.classes.length = plan.classes.dims[0].extent = problem.classes;
  plan.rows = plan_rows(plan.classes, problem.length, limits);
  return plan;
}

RescalePlan plan_rescale(const core::Extents& problem) {
  const int lanes = problem.inner > 1 ? 1 : lanes_for(problem.length, LossPlan::kThreads);
  const int64_t wanted = ceil_div<int64_t>(kRescaleThreads / lanes, problem.rows);
  const int64_t length =
      std::clamp<int64_t>(ceil_div(problem.length, wanted), int64_t{lanes} * kWarp, 1 << 30);
  return {lanes, int(ceil_div(problem.length, length)), int(length)};
}

}  // namespace softly::cuda
