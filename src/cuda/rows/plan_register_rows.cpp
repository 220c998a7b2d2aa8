// Plans the register rows. Only a long row's parts and pieces set the order of additions, and they follow
// from its length and type.
#include <algorithm>
#include <bit>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {

using core::ceil_div;

RowPlan plan_register_rows(const core::RowProblem& problem, const Demands& demands, const Limits& limits) {
  const int size = element_size(problem);
  const int length = int(std::min<int64_t>(problem.length, tuning::longest_short_row(size)));
  const bool in_packs = whole_aligned_packs(problem);
  const bool plain = demands.reader == Reader::plain && in_packs;
  // Plain results that are wider than their input set the packs' width, so that each store fills its sectors.
  const int packed_size = plain && !problem.reduces() ? std::max(size, output_size(problem)) : size;
  const int width = in_packs ? 16 / packed_size : 1;
  const int capacity = int(std::bit_ceil(unsigned(length / width)));
  // Single elements are adjacent only across a team, so it takes a sector at least.
  const int lanes = width > 1 ? tuning::register_layout(length / width, packed_size, demands.reader).lanes
                              : std::max(tuning::tiled_layout(capacity, size).lanes,
                                         problem.inner > 1 ? 1 : std::min(capacity / 8, 32 / size));

  const int64_t all_parts =
      std::max<int64_t>(1, ceil_div<int64_t>(problem.length, tuning::longest_short_row(size)));
  const bool split = all_parts > int64_t{tuning::kMostRegisterParts} * limits.cluster_size;
  const int64_t wanted =
      all_parts <= 2 * tuning::kRegisterParts ? 1 : ceil_div<int64_t>(all_parts, tuning::kRegisterParts);
  const int parts = split ? tuning::kRegisterParts
                          : int(ceil_div(all_parts, std::min<int64_t>(wanted, limits.cluster_size)));
  const int64_t pieces = ceil_div<int64_t>(all_parts, parts);

  const bool has_options = problem.has(core::kBias) || (problem.has(core::kWhere) && !problem.from_result());
  const bool prefetches = has_options && problem.contiguous_rows(core::kInput) &&
                          length * size >= tuning::kLeastPrefetchedBytes && !split && !has_spans(problem);
  const RegisterRows shape{
      .parts = {lanes, parts, length, 16},
      .width = width,
      .slots = ceil_div(length, lanes * width) * width,
      .step = Divisor(lanes * width),
      .scattered = is_scattered(problem, lanes),
      .spans = has_spans(problem) && lanes == kWarp && width > 1 && (parts > 1 || problem.softcap > 0),
      .rows_ahead = prefetches ? int(ceil_div<int64_t>(tuning::kPrefetchBytes, problem.length * size)) : 0};
  const int threads = parts > 1 ? parts * kWarp : tuning::kShortRowThreads * (shape.slots > width ? 1 : 2);
  RowPlan plan{
      .strategy = shape,
      .reader =
          plain ? Reader::plain : reader_in_registers(demands, shape.scattered || (width == 1 && parts == 1)),
      .threads = threads,
      .shared_bytes =
          parts > 1 ? shape.parts.states_offset + parts * int(split ? 1 : pieces) * demands.state_size : 0,
      .groups = ceil_div<int64_t>(problem.rows, threads / lanes / parts),
      .pieces = pieces};
  if (split) make_split(plan, problem, demands);
  return plan;
}

}  // namespace softly::cuda
