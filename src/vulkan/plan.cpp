#include "vulkan/plan.hpp"

#include <bit>

#include "core/error.hpp"
#include "vulkan/parameters.hpp"
#include "vulkan/tuning.hpp"

namespace softly::vulkan {
namespace {

using core::ceil_div;
using core::Problem;

/// Shaders count a dispatch's positions, rows and workgroups in 32 bits.
constexpr int64_t kMostInDispatch = 1 << 30;

constexpr std::array kReadStreams{core::kInput, core::kBias, core::kWhere};

/// The least power of two from `wanted` up, or `most`.
int lanes_for(int64_t wanted, int most) {
  return int(std::bit_ceil(uint64_t(std::min<int64_t>(wanted, most))));
}

/// The plain kernel takes the scales that has_tame_slope() in logits.glsl would pass.
bool is_general(const Problem& problem) {
  return core::has_options(problem) || problem.scale < 0x1p-59 || problem.scale > 0x1p59;
}

/// Chooses the kernel and its teams for segments of `length`.
void choose_teams(Plan& plan, const Problem& problem, int64_t length, int threads) {
  const bool across = problem.inner > 1;
  const bool general = is_general(problem);
  const int most_lanes = threads / lanes_for(problem.inner, tuning::kLeastColumnsAcross);
  const int64_t wanted = ceil_div<int64_t>(length, 4);
  const int packs =
      general || wanted <= tuning::kFewPacks * most_lanes ? tuning::kFewPacks : tuning::kManyPacks;
  const int least_lanes = across ? 1 : lanes_for(wanted, tuning::kLeastRowLanes);
  plan.kernel = {problem.array[core::kInput].dtype, problem.array[core::kOutput].dtype, packs, general,
                 problem.axis_rank > 1};
  // Rows that are not whole packs cannot all be aligned, and single elements coalesce best when interleaved.
  plan.teams = {.lanes = std::max(lanes_for(ceil_div<int64_t>(wanted, packs), most_lanes), least_lanes),
                .across = across,
                .interleaved = across || (length % 4 != 0)};
}

}  // namespace

std::vector<Kernel> kernels_for(Dtype input, Dtype output) {
  std::vector<Kernel> kernels;
  for (const bool scattered : {false, true}) {
    kernels.push_back({input, output, tuning::kFewPacks, false, scattered});
    kernels.push_back({input, output, tuning::kManyPacks, false, scattered});
    kernels.push_back({input, output, tuning::kFewPacks, true, scattered});
  }
  return kernels;
}

Plan make_plan(const Problem& problem, const Limits& limits) {
  const Dims row = row_dims(problem);
  const Dims batch = batch_dims(problem);
  const Box whole = whole_box(problem);
  // A binding starts at an aligned byte before the box, and ends with a whole word.
  const int64_t room = limits.binding_bytes - limits.binding_alignment - 4;

  // A segment leaves half of a binding to the batch. The output has no say in the first reading, so its
  // layout cannot change a sum.
  Box read = whole;
  std::fill(read.extent.begin() + batch.first, read.extent.begin() + batch.end, 1);
  fit_count(read, row, kMostInDispatch);
  fit_bytes(read, row, problem, kReadStreams, room / 2);
  Box written = read;
  fit_bytes(written, row, problem, kSlots, room / 2);

  Plan plan{};  // NOLINT(bugprone-invalid-enum-default-initialization): the kernel is chosen below
  choose_teams(plan, problem, read.count(row), limits.threads);
  each_tile(whole, row, read.extent, [&](const Box& box) { plan.pieces += plan.pieces_in(box.count(row)); });
  plan.split = plan.pieces > 1 || written.extent != read.extent;
  if (plan.pieces > tuning::kMostPartsPerLane * plan.teams.lanes) {
    plan.merging_lanes = lanes_for(ceil_div<int64_t>(plan.pieces, tuning::kMostPartsPerLane), limits.threads);
  }

  const int64_t row_bytes = plan.split ? plan.states_per_row() * Plan::kStateBytes : 0;
  const auto take_batch = [&](Box& to, const Box& from) {
    std::copy(from.extent.begin() + batch.first, from.extent.begin() + batch.end,
              to.extent.begin() + batch.first);
  };
  take_batch(read, whole);
  fit_bytes(read, batch, problem, kReadStreams, room);
  take_batch(written, read);
  fit_bytes(written, batch, problem, kSlots, room);
  fit_count(written, batch,
            plan.split ? std::min(tuning::kMostScratchBytes, room) / row_bytes : kMostInDispatch);
  take_batch(read, written);
  if (row_bytes > room) {
    core::fail(SOFTLY_BAD_VALUE, "x has rows of ", problem.length, " elements in ", plan.pieces,
               " pieces; this vulkan device can merge at most ", room / Plan::kStateBytes);
  }
  plan.read = read.extent;
  plan.written = written.extent;
  plan.scratch_bytes = ceil_div<size_t>(row_bytes * written.count(batch), 16) * 16;
  return plan;
}

std::string explain(const Plan& plan, const Problem& problem) {
  int64_t rounds = 1;
  for (int d = problem.axis_rank; d < problem.rank; ++d)
    rounds *= ceil_div(problem.dims[d].extent, plan.read[d]);
  return core::text(plan.split ? "split " : "held ", plan.teams.across ? "columns" : "rows", " (teams of ",
                    plan.teams.lanes, " with ", plan.kernel.packs, " packs a lane",
                    plan.teams.interleaved ? ", interleaved" : "", plan.kernel.general ? ", general" : "",
                    plan.merging_lanes > 0 ? ", merged apart" : "", "); pieces a row: ", plan.pieces,
                    ", rounds: ", rounds, ", bytes of scratch: ", plan.scratch_bytes);
}

}  // namespace softly::vulkan
