// Chooses the groups, tiles, threads and scratch memory of a loss.
#include "cpu/losses/plan.hpp"

#include <algorithm>
#include <bit>

#include "cpu/losses/tuning.hpp"

namespace softly::cpu {

LossPlan plan_loss(const core::loss::LossProblem& problem, const Machine& machine) {
  using core::ceil_div;
  using namespace core::loss;
  const int64_t element_bytes = core::size_of(problem.array[kLogits].dtype);
  const int64_t work_bytes = std::max<int64_t>(element_bytes, 4);
  const int64_t lanes = machine.vector_bytes / work_bytes;
  const int64_t line = kCacheLine / work_bytes;
  const int64_t elements = problem.rows * problem.length;
  const int64_t table_rows = problem.dims[1].extent;

  LossPlan plan{};
  // A rescaling adds nothing up, so it may follow the memory whichever the axis is.
  plan.across =
      problem.inner >= tuning::kFewestColumns && (!problem.along_last_axis || problem.task == Task::rescale);
  plan.stream = elements * element_bytes >= tuning::kStreamBytes &&
                problem.array[kGradient].data != problem.array[kLogits].data;
  plan.threads = int(std::clamp<int64_t>(elements / tuning::kElementsPerThread, 1, machine.threads));
  plan.piece_length = tuning::kPieceVectors * (plan.across ? 1 : lanes);
  const int64_t pieces = ceil_div(problem.classes, plan.piece_length);
  plan.levels = pieces > 1 ? int(std::bit_width(uint64_t(pieces))) : 0;

  const int64_t count = std::clamp<int64_t>(problem.length, 1, plan.piece_length);
  const int64_t most_rows =
      std::min({tuning::losses::kGroupRows, table_rows, ceil_div<int64_t>(problem.rows, plan.threads)});
  if (plan.across) {
    plan.group_rows = plan.tile_rows = core::round_up(most_rows, lanes);
    plan.pitch = tuning::losses::kColumnPitch;
  } else {
    const int64_t row_bytes = std::max<int64_t>(problem.length, 1) * work_bytes;
    plan.pitch = core::round_up(count, line);
    plan.group_rows = std::clamp<int64_t>(tuning::losses::kGroupBytes / row_bytes, 1, most_rows);
    plan.tile_rows =
        std::clamp<int64_t>(tuning::losses::kTileBytes / (plan.pitch * work_bytes), 1, plan.group_rows);
  }
  plan.table_groups = ceil_div(table_rows, plan.group_rows);
  plan.groups = problem.rows / table_rows * plan.table_groups;

  const int64_t lane_sets = plan.across ? plan.tile_rows / lanes : plan.tile_rows;
  const int64_t tree_bytes = lane_sets * plan.levels * kStatePicked * machine.vector_bytes;
  plan.tile_bytes = (plan.across ? count : plan.tile_rows) * plan.pitch * work_bytes;
  plan.thread_bytes = 2 * plan.tile_bytes + tree_bytes;

  const int64_t budget =
      std::max(tuning::kScratchBytes, elements * element_bytes / tuning::kResultBytesPerScratchByte);
  plan.threads = int(std::min({int64_t{plan.threads}, plan.groups, budget / int64_t(plan.thread_bytes)}));
  plan.claim = std::max<int64_t>(plan.groups / (plan.threads * tuning::losses::kClaimsPerThread), 1);
  return plan;
}

}  // namespace softly::cpu
