// Plans the tiled columns. Only the length of a column's pieces sets the order of additions, and it follows
// from the length, the type and the inner extent alone.
#include <algorithm>
#include <bit>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;
using core::Operand;
using core::RowProblem;

/// Whether each table is one contiguous range.
bool dense_table(const RowProblem& problem, Operand operand) {
  return adjacent_columns(problem, operand) &&
         problem.dims[0].stride[operand] == across_table(problem).extent;
}

/// Whether all the tables are one contiguous range.
bool dense_tables(const RowProblem& problem, Operand operand) {
  return dense_table(problem, operand) && problem.rank == 3 &&
         problem.dims[2].stride[operand] == problem.length * across_table(problem).extent;
}

int piece_length_of(const RowProblem& problem) {
  const bool whole = problem.length <= tuning::kLongestTiledColumn;
  return whole ? int(problem.length) : tuning::split_length(element_size(problem), problem.inner);
}

/// The columns that a tile should have.
int wanted_columns(const RowProblem& problem, int piece_length) {
  const int column_bytes = piece_length * element_size(problem) * stream_count(problem);
  const auto fitting = [&](int bytes) { return int(std::bit_floor(unsigned(bytes / column_bytes))); };
  const int64_t table_width = across_table(problem).extent;
  if (table_width * column_bytes <= tuning::kLargestTileBytes && dense_table(problem, core::kInput)) {
    return std::max(int(table_width), fitting(tuning::kTileBytes));
  }
  return std::max(fitting(tuning::kTileBytes), std::min(tuning::kNarrowRangeBytes / element_size(problem),
                                                        fitting(tuning::kLargestTileBytes)));
}

TileLayout tile_of(const RowProblem& problem, Operand operand, int width, int threads) {
  const int size = core::size_of(problem.array[operand].dtype);
  const int bytes = width * size;
  if (width == across_table(problem).extent && dense_table(problem, operand)) {
    return {
        .pitch = bytes, .contiguous = true, .flat = true, .movers = int(std::bit_floor(unsigned(threads)))};
  }
  if (!adjacent_columns(problem, operand) || bytes < 16) {
    // An odd pitch keeps a column's lanes in different banks.
    return {.pitch = bytes | size,
            .movers = int(std::min<unsigned>(kWarp, std::bit_floor(unsigned(ceil_div(width, 4)))))};
  }
  // The pitch equals the stride modulo 16 bytes, so each range keeps its alignment. It also leaves room for
  // the packs that hang over a range's ends.
  const int least = bytes + 16;
  return {.pitch = least + int((problem.dims[0].stride[operand] * size - least) & 15),
          .contiguous = true,
          .movers = tuning::range_movers(size, bytes)};
}

/// Lays out the tiles in shared memory, and returns its size.
int allot_tiles(TiledColumns& shape, const RowProblem& problem) {
  int end = 0;
  const auto allot = [&](TileLayout& tile) {
    tile.offset = end;
    end += round_up(shape.tables * shape.piece_length * tile.pitch + 16, kLineBytes);
  };
  const TileLayout& first = shape.inputs[0];
  for (int s = 0; s < stream_count(problem); ++s) allot(shape.inputs[s]);
  const bool same_places = shape.output.pitch == first.pitch && shape.output.contiguous == first.contiguous &&
                           aligned_alike(problem);
  if (!problem.reduces() && !same_places) allot(shape.output);
  shape.barrier_offset = end;
  return end + 8;
}

RowPlan plan_tiles(const RowProblem& problem, const Limits& limits, int piece_length, int columns) {
  const int size = element_size(problem);
  const int64_t table_width = across_table(problem).extent;
  const int64_t pieces = ceil_div<int64_t>(problem.length, piece_length);
  const int width = int(std::min<int64_t>(table_width, columns));
  const bool one_range =
      pieces == 1 && all_streams(problem, [&](Operand operand) { return dense_tables(problem, operand); });
  const int tables = one_range ? columns / width : 1;
  const int lanes =
      std::min(kWarp, int(std::bit_ceil(unsigned(ceil_div(piece_length, tuning::most_slots(size))))));
  const int teams = ceil_div(tables * width, tuning::columns_per_team(size, piece_length));
  const int threads = std::min(round_up(teams * lanes, kWarp), tuning::kMostThreads);

  TiledColumns shape{
      .lanes = lanes,
      .slots = round_up(ceil_div(piece_length, lanes), tuning::kColumnSlotStep),
      .piece_length = piece_length,
      .width = width,
      .tiles_across = int(ceil_div<int64_t>(table_width, width)),
      .tables = tables,
      .table_reciprocal = tables > 1 ? uint32_t(ceil_div<uint64_t>(uint64_t{1} << 32, width)) : 0,
      .inputs = {tile_of(problem, core::kInput, width, threads),
                 tile_of(problem, stream(stream_count(problem) - 1), width, threads)},
      .output = tile_of(problem, core::kOutput, width, threads),
      .barrier_offset = 0,
      .prefetch = 0,
      .kept_only = has_spans(problem),
      .copy = thread_copy(limits)};
  const auto long_ranges = [&](const TileLayout& tile) {
    return tile.flat || (tile.contiguous && width * size >= tuning::kShortestBulkRange);
  };
  if (std::ranges::all_of(shape.inputs, long_ranges) && (problem.reduces() || long_ranges(shape.output)))
    shape.copy = best_copy(limits);
  const int shared_bytes = allot_tiles(shape, problem);
  if (problem.rows == width && !shape.kept_only && std::ranges::all_of(shape.inputs, &TileLayout::flat))
    shape.prefetch = tuning::kPrefetchBytes / shared_bytes;

  RowPlan plan{
      .strategy = shape,
      .reader = is_general(problem) ? Reader::general : Reader::plain,
      .threads = threads,
      .shared_bytes = shared_bytes,
      .groups = ceil_div<int64_t>(problem.rows / table_width, tables) * ceil_div<int64_t>(table_width, width),
      .pieces = pieces};
  if (pieces > 1) make_split(plan, problem);
  return plan;
}

}  // namespace

RowPlan plan_tiled_columns(const RowProblem& problem, const Limits& limits) {
  const int piece_length = piece_length_of(problem);
  if (piece_length == problem.length && problem.rows <= tuning::kMostSpreadColumns &&
      problem.axis_rank == 1 && !is_general(problem)) {
    return {.strategy = SpreadColumns{}, .threads = tuning::kMostThreads, .groups = problem.rows};
  }
  for (int columns = wanted_columns(problem, piece_length);;
       columns = int(std::bit_floor(unsigned(columns - 1)))) {
    const RowPlan plan = plan_tiles(problem, limits, piece_length, columns);
    if (plan.shared_bytes <= tuning::most_shared_bytes(limits) || columns == 1) return plan;
  }
}

}  // namespace softly::cuda
