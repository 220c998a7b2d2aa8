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

bool aligned_packs(const RowProblem& problem, core::Operand operand) {
  const core::Dim& across = problem.dims[problem.axis_rank];
  return problem.axis_rank == 1 && across.stride[operand] == 1 &&
         across.extent * element_size(problem) % 16 == 0 &&
         steps_in_packs(problem, operand, problem.axis_rank);
}

}  // namespace

RowPlan plan_staged_columns(const RowProblem& problem, const Demands& demands, const Limits& limits) {
  const int size = element_size(problem);
  const int64_t length = problem.length;
  const int streams = stream_count(problem);
  // Where shared memory is small, blocks are too, and 16-bit tiles are narrow. That keeps pieces long, and so
  // their states few.
  const int tile_budget = tuning::most_shared_bytes(limits) * 9 / 10;
  const bool roomy = tile_budget >= tuning::kMostThreads * tuning::kColumnTurns * 16;
  const int most_threads = tuning::kMostThreads / (roomy ? 1 : 2);
  const int most_turns = std::min(tuning::kColumnTurns, tile_budget / (most_threads * 16)) / streams;
  const int most_across = roomy ? tuning::packs_across(size, length * streams) : size == 2 ? 4 : 8;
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
  const int warps_down = threads / std::max(kWarp, across);
  const int one_state_each = warps_down > 1 || pieces > 1 ? columns * demands.state_size : 0;
  const int tile_bytes = turns * streams * threads * 16;
  const bool aligned_input =
      all_inputs(problem, [&](core::Operand operand) { return aligned_packs(problem, operand); });
  const bool prefetches = aligned_input && !split && length * streams > tuning::longest_unprefetched(size);
  const StagedColumns shape{.across = across,
                            .turns = turns,
                            .aligned_input = aligned_input,
                            .aligned_output = aligned_packs(problem, core::kOutput),
                            .states_offset = tile_bytes,
                            .endings_offset = tile_bytes + warps_down * one_state_each,
                            .prefetch = prefetches ? tuning::kPrefetchBlocks / int(pieces) : 0,
                            .copy = thread_copy(limits)};
  RowPlan plan{.strategy = shape,
               .threads = threads,
               .shared_bytes = shape.endings_offset + one_state_each,
               .groups = ceil_div<int64_t>(problem.rows, columns),
               .pieces = pieces};
  if (split) make_split(plan, problem, demands);
  return plan;
}

}  // namespace softly::cuda
