// Plans the staged columns. The threads across and down a tile, and the pieces, set the order of additions,
// so they follow from the length, the type and the inner extent alone.
#include <algorithm>
#include <bit>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;
using core::RowProblem;

PackLayout layout_of(const RowProblem& problem, core::Operand operand) {
  const core::Dim& across = problem.dims[problem.axis_rank];
  if (!problem.has(operand)) return PackLayout::aligned;
  if (problem.axis_rank > 1 || across.extent * element_size(problem) % 16 != 0 ||
      (operand == core::kBias && !has_usual_bias(problem)))
    return PackLayout::scattered;
  if (across.stride[operand] == 0) return PackLayout::broadcast;
  const bool aligned = across.stride[operand] == 1 && steps_in_packs(problem, operand, problem.axis_rank);
  return aligned ? PackLayout::aligned : PackLayout::strided;
}

}  // namespace

RowPlan plan_staged_columns(const RowProblem& problem, const Demands& demands, const Limits& limits) {
  const int size = element_size(problem);
  const int64_t length = std::max<int64_t>(problem.length, 1);
  const int streams = stream_count(problem);
  // Where shared memory is small, blocks are too, and 16-bit tiles are narrow. That keeps pieces long, and so
  // their states few.
  const int tile_budget = tuning::most_shared_bytes(limits) * (demands.is_loss ? 7 : 9) / 10;
  const bool roomy = tile_budget >= tuning::kMostThreads * tuning::kColumnTurns * 16;
  const int most_threads = tuning::kMostThreads / (roomy ? 1 : 2);
  const int most_turns = std::min(tuning::kColumnTurns, tile_budget / (most_threads * 16)) / streams;
  const int most_across = roomy       ? tuning::packs_across(size, length * streams, demands.reader)
                          : size == 2 ? 4
                                      : 8;
  const auto wanted_down = int64_t(std::bit_ceil(uint64_t(ceil_div<int64_t>(length, most_turns))));
  const int least_across =
      int(std::min<uint64_t>(most_across, std::bit_floor(uint64_t(problem.inner * size / 16))));
  const int down = int(std::min<int64_t>(wanted_down, most_threads / least_across));
  const int across = std::max(least_across, kWarp / down);
  const int threads = across * down;

  const int64_t wanted_pieces = ceil_div<int64_t>(length, int64_t{down} * most_turns);
  const bool split = wanted_pieces > limits.cluster_size;
  const int turns = int(ceil_div(length, wanted_pieces * down));
  const int64_t pieces = ceil_div<int64_t>(length, int64_t{turns} * down);

  const int columns = across * 16 / size;
  const int warps = threads / kWarp;
  const bool ends_in_warp = demands.reader == Reader::plain && warps == 1 && pieces == 1;
  const int line_bytes = ends_in_warp ? 0 : (columns + 16 / size) * demands.state_size;
  const int tile_bytes = turns * streams * threads * 16;
  const bool keeps_states = pieces > 1 && !split && !problem.reduces();  // for the other blocks to read
  StagedColumns shape{.across = across,
                      .down = down,
                      .turns = turns,
                      .team = std::clamp(threads / columns, 1, kWarp),
                      .layouts = {},
                      .states_offset = tile_bytes,
                      .endings_offset = tile_bytes + (keeps_states ? warps * line_bytes : 0),
                      .prefetch = 0,
                      .copy = thread_copy(limits)};
  for (core::Operand operand = 0; operand <= core::kWhere; ++operand)
    shape.layouts[operand] = layout_of(problem, operand);
  const bool aligned = all_inputs(
      problem, [&](core::Operand operand) { return shape.layouts[operand] == PackLayout::aligned; });
  if (aligned && !split && length * streams > tuning::longest_unprefetched(size))
    shape.prefetch = tuning::kPrefetchBlocks / int(pieces);
  RowPlan plan{.strategy = shape,
               .reader = demands.reader == Reader::plain ? Reader::plain
                         : demands.is_loss               ? reader_in_registers(demands, false)
                                                         : Reader::usual,
               .threads = threads,
               .shared_bytes = tile_bytes + (warps + (keeps_states ? 1 : 0)) * line_bytes,
               .groups = ceil_div<int64_t>(problem.rows, columns),
               .pieces = pieces};
  if (split) make_split(plan, problem, demands);
  return plan;
}

}  // namespace softly::cuda
