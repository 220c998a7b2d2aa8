// Picks the strategy for a pass over rows, and defines the helpers that the strategies' planners share.
#include <softly/detail/scale.hpp>

#include <algorithm>
#include <bit>
#include <cfloat>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

using core::RowProblem;

bool steps_in_packs(const RowProblem& problem, core::Operand operand, int along) {
  const core::Array& array = problem.array[operand];
  const int size = core::size_of(array.dtype);
  auto bits = reinterpret_cast<uintptr_t>(array.data);
  for (int d = 0; d < problem.rank; ++d) {
    if (d != along) bits |= problem.dims[d].stride[operand] * size;
  }
  return (bits & (std::min(16, 16 * size / element_size(problem)) - 1)) == 0;
}

bool whole_aligned_packs(const RowProblem& problem) {
  return problem.length > 0 && problem.length * element_size(problem) % 16 == 0 &&
         all_arrays(problem,
                    [&](core::Operand operand) {
                      return problem.contiguous_rows(operand) && steps_in_packs(problem, operand, 0);
                    }) &&
         !is_scattered(problem, 1);
}

bool has_usual_bias(const RowProblem& problem) {
  const Dtype bias = problem.array[core::kBias].dtype;
  return bias == core::kAbsent || bias == problem.array[core::kInput].dtype ||
         core::size_of(bias) == work_size(problem);
}

bool is_scattered(const RowProblem& problem, int step) {
  return problem.axis_rank > 1 || !has_usual_bias(problem) ||
         !all_arrays(problem, [&](core::Operand operand) {
           return std::abs(problem.dims[0].stride[operand]) <= INT32_MAX / step;
         });
}

void make_split(RowPlan& plan, const RowProblem& problem, const Demands& demands) {
  plan.split = true;
  int64_t states = plan.pieces;
  for (int64_t level = states; level > RowPlan::kFanIn; states += level)
    level = core::ceil_div<int64_t>(level, RowPlan::kFanIn);
  plan.scratch_bytes = size_t(problem.rows * states * demands.state_size);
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

/// The register rows and the tiled rows add a short row in the same order, so this choice may follow
/// alignment and strides.
static RowPlan plan_short_rows(const RowProblem& problem, const Demands& demands, const Limits& limits) {
  const auto length = unsigned(problem.length);
  const bool in_packs =
      whole_aligned_packs(problem) &&
      (demands.reader != Reader::plain || length >= tuning::kLeastRegisterFill * std::bit_ceil(length) ||
       tile_conflicts(problem) > tuning::kBearableConflicts);
  return (in_packs || !can_tile(problem) ? plan_register_rows : plan_tiled_rows)(problem, demands, limits);
}

RowPlan plan(const RowProblem& problem, const Demands& demands, const Limits& limits) {
  const int size = element_size(problem);
  const bool is_short = problem.length <= tuning::longest_short_row(size);
  if (problem.inner == 1) {
    if (is_short && problem.length <= demands.most_held) return plan_short_rows(problem, demands, limits);
    return (demands.reader == Reader::general ? plan_register_rows : plan_staged_rows)(problem, demands,
                                                                                       limits);
  }
  if (demands.stages_columns && tuning::stages_columns(size, problem.length, problem.inner, demands.reader))
    return plan_staged_columns(problem, demands, limits);
  if (is_short && tuning::tiles_tables(problem.length, problem.inner * size))
    return plan_short_rows(problem, demands, limits);
  return plan_register_columns(problem, demands, limits);
}

static bool has_plain_scale(const RowProblem& problem) {
  return work_size(problem) == 8 ? detail::split_scale<double>(problem.scale).plain()
                                 : detail::split_scale<float>(problem.scale).plain();
}

static Reader reader_of(const RowProblem& problem) {
  if (!has_plain_scale(problem) || problem.softcap > 0 || problem.has(core::kScale) ||
      problem.has(core::kBias) || problem.has(core::kWhere))
    return Reader::general;
  return core::has_options(problem) ? Reader::per_row : Reader::plain;
}

static bool has_usual_options(const RowProblem& problem) {
  const auto ordinary = [](double scale) { return scale >= 0x1p-60 && scale <= kLargestOrdinaryScale; };
  const bool caps = problem.softcap > 0;
  if (problem.has(core::kScale) || problem.has(core::kBiasScale)) return false;
  if (problem.is_gradient() && !problem.from_result()) return false;
  if (!problem.has(core::kBias)) return has_plain_scale(problem);
  const bool alike = problem.array[core::kBias].dtype == problem.array[core::kInput].dtype;
  return ordinary(problem.scale) && ordinary(problem.bias_scale) &&
         (!caps || (alike && problem.softcap <= FLT_MAX));
}

RowPlan plan(const RowProblem& problem, const Limits& limits) {
  if (problem.pass == core::Pass::sum) return plan_sum(problem);
  const Reader reader = reader_of(problem);
  const bool is_plain = reader == Reader::plain;
  const bool usual = !is_plain && has_usual_options(problem);
  const int64_t first_query = reinterpret_cast<intptr_t>(problem.array[core::kQuery].data);
  const Demands demands{
      .reader = reader,
      .usual =
          usual && std::max(problem.window, first_query + 1) < kMostShortIndex && have_short_steps(problem),
      .stages_columns = (is_plain || (usual && !has_spans(problem))) &&
                        tuning::stages_softmax_columns(element_size(problem), problem.length, reader,
                                                       stream_count(problem)),
      .state_size = (problem.from_result() ? 1 : 2) * work_size(problem)};
  return plan(problem, demands, limits);
}

}  // namespace softly::cuda
