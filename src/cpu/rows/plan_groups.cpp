#include "cpu/rows/plan_groups.hpp"

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "cpu/rows/tuning.hpp"

namespace softly::cpu {

GroupPlan plan_groups(const core::Extents& problem, const GroupDemands& demands, const Machine& machine) {
  using core::ceil_div;
  const int64_t element_bytes = core::size_of(demands.dtype);
  const int64_t work_bytes = std::max<int64_t>(element_bytes, 4);
  const int64_t lanes = machine.vector_bytes / work_bytes;
  const int64_t line = kCacheLine / work_bytes;
  const int64_t elements = problem.rows * problem.length;
  const int64_t table_rows = demands.table_rows;

  GroupPlan plan{};
  plan.across = demands.across;
  plan.stream = elements * element_bytes >= tuning::kStreamBytes && !demands.in_place;
  plan.threads = int(std::clamp<int64_t>(elements / tuning::kElementsPerThread, 1, machine.threads));
  plan.piece_length = tuning::kPieceVectors * (plan.across ? 1 : lanes);
  const int64_t pieces = ceil_div(demands.classes, plan.piece_length);
  plan.levels = pieces > 1 ? int(std::bit_width(uint64_t(pieces))) : 0;

  const int64_t count = std::clamp<int64_t>(problem.length, 1, plan.piece_length);
  const int64_t most_rows =
      std::min({tuning::kGroupRows, table_rows, ceil_div<int64_t>(problem.rows, plan.threads)});
  if (plan.across) {
    plan.group_rows = plan.tile_rows = core::round_up(most_rows, lanes);
    plan.pitch = tuning::kColumnPitch;
  } else {
    const int64_t row_bytes = std::max<int64_t>(problem.length, 1) * work_bytes;
    plan.pitch = core::round_up(count, line);
    plan.group_rows = std::clamp<int64_t>(tuning::kGroupBytes / row_bytes, 1, most_rows);
    plan.tile_rows =
        std::clamp<int64_t>(tuning::kGroupTileBytes / (plan.pitch * work_bytes), 1, plan.group_rows);
  }
  plan.table_groups = ceil_div(table_rows, plan.group_rows);
  plan.groups = problem.rows / table_rows * plan.table_groups;

  const int64_t lane_sets = plan.across ? plan.tile_rows / lanes : plan.tile_rows;
  const int64_t tree_bytes = lane_sets * plan.levels * demands.state_vectors * machine.vector_bytes;
  plan.tile_bytes = (plan.across ? count : plan.tile_rows) * plan.pitch * work_bytes;
  plan.trees_offset = demands.staged_tiles * plan.tile_bytes;
  plan.thread_bytes = plan.trees_offset + tree_bytes;

  const int64_t budget =
      std::max(tuning::kScratchBytes, elements * element_bytes / tuning::kResultBytesPerScratchByte);
  plan.threads = int(std::min({int64_t{plan.threads}, plan.groups, budget / int64_t(plan.thread_bytes)}));
  plan.claim = std::max<int64_t>(plan.groups / (plan.threads * tuning::kClaimsPerThread), 1);
  return plan;
}

std::string explain(const GroupPlan& plan, const char* what, const char* instruction_set) {
  return core::text(what, plan.across ? " with a row in each lane" : " along rows", " (",
                    plan.stream ? "streamed" : "cached", " gradient); rows at a time: ", plan.group_rows,
                    ", piece length: ", plan.piece_length, ", threads: ", plan.threads, ", ",
                    instruction_set);
}

}  // namespace softly::cpu
