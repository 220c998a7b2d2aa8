// Plans the tiled rows. They add in the order of the register rows, so every choice here may follow alignment
// and strides.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;
using core::Operand;
using core::RowProblem;

/// Whether all of an operand is one range, which runs through the inner dims, the row and the outer dims.
bool dense(const RowProblem& problem, Operand operand) {
  int64_t count = 1;
  const auto follows = [&](const core::Dim& dim) {
    const int64_t stride = std::exchange(count, count * dim.extent);
    return dim.extent == 1 || dim.stride[operand] == stride;
  };
  int d = 1;
  while (count < problem.inner) {
    if (!follows(problem.dims[d++])) return false;
  }
  return follows(problem.dims[0]) && std::all_of(problem.dims + d, problem.dims + problem.rank, follows);
}

tuning::LaneLayout layout_of(const RowProblem& problem) {
  return tuning::tiled_layout(int(std::bit_ceil(unsigned(problem.length))), element_size(problem));
}

/// The ways of the worst bank conflict in one access by a warp to ranges of `width` rows that lie `pitch`
/// bytes apart.
int bank_conflicts(int lanes, int size, int pitch, int width = 1) {
  std::array<int, 32> words{};
  std::array<int, 32> last;
  last.fill(-1);
  for (int lane = 0; lane < (size == 8 ? 16 : 32); ++lane) {
    const int row = lane / lanes;
    const int word = (row / width * pitch + (lane % lanes * width + row % width) * size) / 4;
    if (std::exchange(last[word % 32], word) != word) ++words[word % 32];
  }
  return std::ranges::max(words);
}

/// Neighbouring teams take neighbouring rows, unless giving each team consecutive rows has fewer bank
/// conflicts.
void spread_teams(TiledRows& shape, int size) {
  int fewest = bank_conflicts(shape.lanes.value, size, shape.inputs[0].pitch);
  for (int turns = shape.turns, tries = 0; tries < 2 && turns > 1 && fewest > 1; --turns, ++tries) {
    const int conflicts = bank_conflicts(shape.lanes.value, size, turns * shape.inputs[0].pitch);
    if (conflicts >= fewest || (tries > 0 && fewest <= 2)) continue;
    fewest = conflicts;
    shape.turns = shape.team_step = turns;
    shape.turn_step = 1;
  }
}

bool evenly_spaced(const RowProblem& problem, Operand operand) {
  return (problem.evenly_spaced >> operand & 1) != 0;
}

/// Whether an operand's rows, or its tables, can be copied whole.
bool has_ranges(const RowProblem& problem, Operand operand) {
  return problem.inner == 1 ? problem.contiguous_rows(operand)
                            : dense(problem, operand) && !has_spans(problem);
}

TileLayout tile_of(const RowProblem& problem, Operand operand, bool even, int lanes, Copy copy) {
  const int size = core::size_of(problem.array[operand].dtype);
  const int bytes = int(problem.length * problem.inner) * size;
  TileLayout tile{operand, problem.has(operand), true, size, 0, bytes, 0, copy == Copy::bulk ? 1 : lanes, {}};
  if (!tile.staged) return tile;
  tile.readable = address_range(problem, operand);
  // A span is read row by row, since what lies outside it must not be.
  if (dense(problem, operand) && (operand == core::kOutput || !has_spans(problem))) return tile;

  const int64_t stride = problem.dims[1].stride[operand] * size;
  tile.flat = false;
  tile.staged = has_ranges(problem, operand);
  const bool has_runs =
      operand > core::kUpstream && problem.inner == 1 && !has_spans(problem) && have_short_steps(problem);
  if (has_runs && (stride == 0 || stride == bytes)) {
    tile.pitch = int(stride);
    tile.run_pitch = round_up(bytes - tile.pitch, 16) + 32;
    if (copy != Copy::bulk) tile.movers = kWarp;
    return tile;
  }
  // The pitch equals the stride modulo 16 bytes, so each row keeps its alignment. It also leaves room for the
  // packs that hang over a row's ends.
  const int least = bytes + (even ? 15 : 30);
  tile.pitch = least + int((stride - least) & 15);
  if (bank_conflicts(lanes, size, tile.pitch + 16) < bank_conflicts(lanes, size, tile.pitch))
    tile.pitch += 16;
  return tile;
}

/// Gives each warp about `bytes` of tiles, and at most `most_rows` rows unless one range has more.
void deal_rows(TiledRows& shape, int bytes, int most_rows) {
  int input_bytes = 0;
  for (const TileLayout& input : shape.inputs) input_bytes += input.staged ? input.pitch : 0;
  const int teams = kWarp / shape.lanes.value;
  const int width = shape.width.value;
  const int ranges =
      std::max(1, std::min(bytes / std::max({input_bytes, shape.output.pitch, 1}), most_rows / width));
  // A warp takes whole turns where it can, and whole ranges in any case.
  shape.rows = width * std::max(1, std::max(1, ranges * width / teams) * teams / width);
  shape.turns = ceil_div(shape.rows, teams);
  shape.team_step = 1;
  shape.turn_step = teams;
}

/// Lays out a warp's tiles in shared memory. A row's results may take the place of rows that are done, but a
/// table is not done until its last row is.
void allot_tiles(TiledRows& shape, bool in_place, int64_t run_length, int overreach) {
  const int runs = int(std::min<int64_t>(shape.rows, shape.rows / run_length + 2));
  const int ranges = shape.rows / shape.width.value;
  const int reused = shape.width.value == 1 ? shape.inputs[0].pitch : 0;
  int end = in_place ? 0 : ranges * std::max(0, shape.output.pitch - reused) + 16;
  for (TileLayout& input : shape.inputs) {
    if (!input.staged) continue;
    input.offset = round_up(end, kLineBytes);
    end = input.offset + ranges * input.pitch + runs * input.run_pitch +
          16;  // a misaligned range starts up to 16 bytes late
  }
  shape.warp_bytes =
      round_up(end + overreach + 32, kLineBytes);  // for a last pack's overhang, and an mbarrier
}

}  // namespace

bool can_tile(const RowProblem& problem) {
  const auto fits = [&](Operand operand) { return operand == core::kWhere || has_ranges(problem, operand); };
  return problem.length > 0 && problem.rows > 0 && !is_scattered(problem, kWarp) && all_arrays(problem, fits);
}

int tile_conflicts(const RowProblem& problem) {
  return bank_conflicts(layout_of(problem).lanes, element_size(problem),
                        int(problem.length) * element_size(problem));
}

RowPlan plan_tiled_rows(const RowProblem& problem, const Demands& demands, const Limits& limits) {
  const int size = element_size(problem);
  const int length = int(problem.length);
  const int width = int(problem.inner);
  const bool plain = demands.reader == Reader::plain && width == 1;
  int lanes = layout_of(problem).lanes;
  // Tables may start in the same bank, and with more lanes to a row a warp meets fewer of them.
  const auto conflicts = [&](int team) { return bank_conflicts(team, size, length * width * size, width); };
  while (width > 1 && lanes < kWarp && length > 8 * lanes && conflicts(lanes) > 2 * size &&
         conflicts(2 * lanes) < conflicts(lanes))
    lanes *= 2;

  TiledRows shape{};
  shape.lanes = Divisor(lanes);
  shape.slots = ceil_div(length, lanes);
  shape.width = Divisor(width);
  shape.even =
      width > 1 || all_streams(problem, [&](Operand operand) { return evenly_spaced(problem, operand); });
  // The TMA takes a dozen instructions to start each row.
  shape.copy = has_spans(problem) ? thread_copy(limits) : best_copy(limits);
  for (int s = 0; s < stream_count(problem); ++s)
    shape.inputs[s] = tile_of(problem, stream(s), shape.even, lanes, shape.copy);
  shape.output =
      problem.reduces() ? shape.inputs[0] : tile_of(problem, core::kOutput, shape.even, lanes, shape.copy);
  shape.inputs[TiledRows::kFlags] = tile_of(problem, core::kWhere, false, lanes, shape.copy);
  // logsumexp's gradient has its logits as the input.
  shape.inputs[TiledRows::kReals] =
      tile_of(problem, problem.from_result() ? core::kSource : core::kBias, false, lanes, shape.copy);
  const bool flat = shape.output.flat && std::ranges::all_of(shape.inputs, [](const TileLayout& tile) {
                      return tile.flat || !tile.staged;
                    });

  const int plain_bytes = problem.from_result() ? tuning::kGradientWarpBytes
                                                : tuning::warp_bytes(size, problem.length * problem.inner);
  const int64_t rows_with_options =
      int64_t{tuning::input_bytes_with_options(demands.is_loss, length * size)} / (length * size);
  if (demands.reader == Reader::plain) {
    deal_rows(shape, plain_bytes, flat ? 64 * kWarp / lanes : kWarp);
  } else {
    deal_rows(shape, tuning::kMostBytesWithOptions,
              int(std::min<int64_t>(rows_with_options, tuning::kMostRowsWithOptions)));
  }
  const bool in_place =
      problem.reduces() || (shape.inputs[0].flat && shape.output.flat && aligned_alike(problem));
  if (in_place && flat && width == 1) {
    spread_teams(shape, size);
    shape.rows = shape.turns * (kWarp / lanes);
  }
  // Only the plain kernels keep their loads inside the rows. The others may go up to four slots further.
  allot_tiles(shape, in_place, problem.dims[1].extent, plain ? 0 : 4 * lanes * width * work_size(problem));

  const int warps =
      2 * shape.warp_bytes > tuning::most_shared_bytes(limits) ? 1 : tuning::kShortRowThreads / kWarp;
  return {.strategy = shape,
          .reader = demands.reader == Reader::plain ? Reader::plain : reader_in_registers(demands, false),
          .threads = warps * kWarp,
          .shared_bytes = shape.warp_bytes * warps,
          .groups = ceil_div<int64_t>(problem.rows, int64_t{warps} * shape.rows)};
}

}  // namespace softly::cuda
