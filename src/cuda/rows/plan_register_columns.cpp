// Plans the register columns. The threads down a column and its pieces set the order of additions, so they
// follow from the length, the type and the inner extent alone.
#include <algorithm>
#include <bit>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;

struct ColumnDivision {
  int across;
  int64_t pieces;
};

/// Divides a column of `shares` among blocks of up to `threads` that are about `wanted` across. A narrow
/// table is not divided across, so that a block reads adjacent memory.
ColumnDivision divide_column(const core::RowProblem& problem, int64_t shares, int threads, int wanted) {
  const int across = 2 * problem.inner <= 3 * wanted ? int(problem.inner) : wanted;
  return {across, ceil_div<int64_t>(shares, threads / across)};
}

/// Blocks narrow, and then grow, until a cluster holds the column. If none does, it is split.
ColumnDivision divide_column(const core::RowProblem& problem, int64_t shares, const Demands& demands,
                             const Limits& limits) {
  const int size = element_size(problem);
  const ColumnDivision whole =
      divide_column(problem, shares, tuning::kMostThreads, problem.inner <= 2 * kWarp ? 2 * kWarp : kWarp);
  if (whole.pieces == 1) return whole;
  const int widest = tuning::threads_across(size, problem.inner, demands.is_loss);
  for (int threads = tuning::kColumnThreads; threads <= tuning::kMostHoldingThreads; threads *= 2) {
    const int least = threads < tuning::kMostHoldingThreads ? 16 : tuning::kSectorBytes / size;
    for (int wanted = widest; wanted >= least; wanted /= 2) {
      // Four threads down a block keep its states few.
      const ColumnDivision division = divide_column(
          problem, shares, std::max(threads, 4 * int(std::min<int64_t>(wanted, problem.inner))), wanted);
      if (division.pieces <= limits.cluster_size) return division;
    }
  }
  // Long pieces keep the states few.
  return divide_column(problem, shares,
                       problem.inner <= kWarp ? tuning::kMostThreads : tuning::kMostHoldingThreads, kWarp);
}

}  // namespace

RowPlan plan_register_columns(const core::RowProblem& problem, const Demands& demands, const Limits& limits) {
  const int64_t length = std::max<int64_t>(problem.length, 1);
  const int most_slots = tuning::most_slots(element_size(problem));
  auto [across, pieces] = divide_column(problem, ceil_div<int64_t>(length, most_slots), demands, limits);
  const int piece_length = int(ceil_div(length, pieces));
  const int down = ceil_div(piece_length, most_slots);
  // Short columns leave room for more of them.
  const bool is_light = demands.reader == Reader::plain && element_size(problem) == 4;
  if (down == 1) across = is_light ? tuning::kMostThreads : tuning::kColumnThreads;
  if (pieces == 1 && across * down < (across == problem.inner ? 2 : 3) * kWarp)
    across = std::max(across, int(std::bit_floor(unsigned(tuning::kColumnThreads / down))));

  const bool split = pieces > limits.cluster_size;
  const int blocks = split ? 1 : int(pieces);
  const RegisterColumns shape{.across = Divisor(across),
                              .down = Divisor(down),
                              .slots = ceil_div(piece_length, down),
                              .piece_length = piece_length,
                              .scattered = is_scattered(problem, down)};
  RowPlan plan{.strategy = shape,
               .reader = demands.reader == Reader::plain && !shape.scattered
                             ? Reader::plain
                             : reader_in_registers(demands, shape.scattered),
               .threads = round_up(across * down, kWarp),
               .shared_bytes = down > 1 ? 16 + (down + blocks) * across * demands.state_size : 0,
               .groups = ceil_div<int64_t>(problem.rows, across),
               .pieces = pieces};
  if (split) make_split(plan, problem, demands);
  return plan;
}

}  // namespace softly::cuda
