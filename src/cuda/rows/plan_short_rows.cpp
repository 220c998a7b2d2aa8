// Plans rows that are the input's fastest axis and fit the registers of a warp. The register rows and the
// tiled rows add in the same order, so every choice here may follow alignment and strides.
#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;
using core::Operand;
using core::RowProblem;

bool whole_aligned_packs(const RowProblem& problem) {
  return problem.length > 0 && problem.length * element_size(problem) % 16 == 0 &&
         all_streams(problem, [&](Operand operand) {
           return problem.contiguous_rows(operand) && steps_in_packs(problem, operand, 0);
         });
}

bool dense(const RowProblem& problem, Operand operand) {
  return problem.rank == 2 && problem.contiguous_rows(operand) &&
         (problem.rows == 1 || problem.dims[1].stride[operand] == problem.length);
}

RowPlan plan_register_rows(const RowProblem& problem) {
  const auto packs = unsigned(problem.length * element_size(problem) / 16);
  const RegisterRows shape = tuning::register_layout(int(std::bit_ceil(packs)), element_size(problem));
  const int threads = tuning::kShortRowThreads * (shape.packs == 1 ? 2 : 1);
  return {.strategy = shape,
          .threads = threads,
          .groups = ceil_div<int64_t>(problem.rows, threads / shape.lanes)};
}

/// The ways of the worst bank conflict in one access by a warp whose teams lie `distance` bytes apart.
int bank_conflicts(int lanes, int size, int distance) {
  std::array<int, 32> words{};
  int last = -1;
  for (int lane = 0; lane < (size == 8 ? 16 : 32); ++lane) {
    const int word = (lane / lanes * distance + lane % lanes * size) / 4;
    if (word != last) ++words[word % 32];
    last = word;
  }
  return std::ranges::max(words);
}

/// Neighbouring teams take neighbouring rows, unless giving each team consecutive rows has fewer bank
/// conflicts.
void spread_teams(TiledRows& shape, int size) {
  int fewest = bank_conflicts(shape.lanes, size, shape.inputs[0].pitch);
  for (int turns = shape.turns, tries = 0; tries < 2 && turns > 1 && fewest > 1; --turns, ++tries) {
    const int conflicts = bank_conflicts(shape.lanes, size, turns * shape.inputs[0].pitch);
    if (conflicts >= fewest || (tries > 0 && fewest <= 2)) continue;
    fewest = conflicts;
    shape.turns = shape.team_step = turns;
    shape.turn_step = 1;
  }
}

TileLayout tile_of(const RowProblem& problem, Operand operand, int lanes, Copy copy) {
  const int bytes = int(problem.length) * core::size_of(problem.array[operand].dtype);
  if (dense(problem, operand))
    return {.offset = 0, .pitch = bytes, .contiguous = true, .flat = true, .movers = kWarp};
  const bool contiguous = problem.contiguous_rows(operand);
  // An odd number of packs starts neighbouring rows in different banks.
  return {.offset = 0,
          .pitch = (round_up(bytes, 16) + 16) | 16,
          .contiguous = contiguous,
          .flat = false,
          .movers = contiguous && copy == Copy::bulk ? 1 : lanes};
}

RowPlan plan_tiled_rows(const RowProblem& problem, Copy copy) {
  const int length = int(problem.length);
  const int size = element_size(problem);
  const auto [lanes, slots] = tuning::tiled_layout(int(std::bit_ceil(unsigned(length))), size);
  const int teams = kWarp / lanes;
  const int streams = stream_count(problem);
  TiledRows shape{.lanes = lanes,
                  .slots = slots,
                  .turns = 0,
                  .team_step = 1,
                  .turn_step = teams,
                  .warp_bytes = 0,
                  .inputs = {},
                  .output = {},
                  .copy = copy};
  const std::span inputs(shape.inputs, streams);
  for (int s = 0; s < streams; ++s) inputs[s] = tile_of(problem, stream(s), lanes, copy);
  shape.output = problem.reduces() ? inputs[0] : tile_of(problem, core::kOutput, lanes, copy);

  const bool flat = shape.output.flat && std::ranges::all_of(inputs, &TileLayout::flat);
  const int turn_bytes = teams * std::max({streams * inputs[0].pitch, shape.output.pitch, 1});
  shape.turns = std::clamp((streams > 1 ? tuning::kGradientWarpBytes : tuning::warp_bytes(size)) / turn_bytes,
                           1, flat ? 64 : lanes);
  const bool in_place = problem.reduces() || (flat && aligned_alike(problem));
  if (in_place && flat) spread_teams(shape, size);

  const int rows = shape.turns * teams;
  int end = in_place ? 0 : rows * std::max(0, shape.output.pitch - inputs[0].pitch) + 16;
  for (TileLayout& input : inputs) {
    input.offset = round_up(end, kLineBytes);
    end = input.offset + rows * input.pitch + 16;  // a misaligned range starts up to 16 bytes late
  }
  shape.warp_bytes = round_up(end + 32, kLineBytes);  // for a last pack's overhang, and an mbarrier
  const int warps = tuning::kShortRowThreads / kWarp;
  return {.strategy = shape,
          .threads = tuning::kShortRowThreads,
          .shared_bytes = shape.warp_bytes * warps,
          .groups = ceil_div<int64_t>(problem.rows, int64_t{warps} * teams * shape.turns)};
}

bool better_in_registers(const RowProblem& problem) {
  const int size = element_size(problem);
  const auto length = unsigned(problem.length);
  const int capacity = int(std::bit_ceil(length));
  return length >= tuning::kLeastRegisterFill * capacity ||
         bank_conflicts(tuning::tiled_layout(capacity, size).lanes, size, int(length) * size) >
             tuning::kBearableConflicts;
}

}  // namespace

RowPlan plan_short_rows(const RowProblem& problem, const Limits& limits) {
  if (whole_aligned_packs(problem) && better_in_registers(problem)) return plan_register_rows(problem);
  return plan_tiled_rows(problem, best_copy(limits));
}

}  // namespace softly::cuda
