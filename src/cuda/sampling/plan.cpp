#include "cuda/sampling/plan.hpp"

#include <algorithm>
#include <bit>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"
#include "cuda/sampling/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;
using core::Role;
using core::SampleProblem;
using namespace tuning::sampling;

int blocks_for(const SampleProblem& problem, const Limits& limits) {
  const int64_t to_hold = ceil_div(problem.length, kBlockTokens);
  const int64_t to_fill =
      std::min<int64_t>(kFillingBlocks / problem.rows, problem.length / kFewestBlockTokens);
  return int(std::clamp<int64_t>(std::max(to_hold, to_fill), 1, limits.cluster_size));
}

/// Whether every row only takes a small top_k from f32 logits that need no adjustment.
bool is_light(const SampleProblem& problem) {
  const int64_t k = problem.has(Role::top_k) ? 0 : problem.count(Role::top_k, 0);
  return k > 0 && k <= kLightTopK && problem.list(Role::logits).dtype == Dtype::f32 && !adjusts(problem);
}

int threads_for(const SampleProblem& problem, int blocks) {
  const int64_t all_blocks = problem.rows * blocks;
  const int tokens = all_blocks <= kFillingBlocks ? 4 : kThreadTokens;
  const int most =
      is_light(problem) && all_blocks > kFillingBlocks / 2 ? kLightThreads : SamplePlan::kMostThreads;
  return std::clamp(int(std::bit_ceil(unsigned(problem.length / blocks / tokens))), kWarp, most);
}

AddressRange readable_logits(const SampleProblem& problem) {
  const core::List& logits = problem.list(Role::logits);
  const int64_t size = core::size_of(logits.dtype);
  const auto data = reinterpret_cast<uintptr_t>(logits.data);
  AddressRange range{data, data + problem.length * size};
  for (int d = 0; d < problem.rank; ++d)
    range.extend(problem.dims[d].extent, problem.dims[d].stride[int(Role::logits)] * size);
  return range;
}

}  // namespace

SamplePlan plan_sampling(const SampleProblem& problem, const Limits& limits) {
  SamplePlan plan{};
  plan.blocks = blocks_for(problem, limits);
  plan.threads = threads_for(problem, plan.blocks);
  plan.part_length = round_up(std::max(1, ceil_div(problem.length, plan.parts())), kWarp);
  // The longest rounds of the exchange are kWarp bins from each block, and the keys to be ranked. The
  // workspace must hold the histogram, or every block's group maxima.
  plan.exchange_words = std::max(kWarp * plan.blocks, plan.threads + plan.blocks);
  const int workspace_words = std::max(plan.bins() + kWarp, plan.blocks * SamplePlan::kGroups / 2);
  plan.workspace_offset = sizeof(SampleHeader);
  plan.exchange_offset = plan.workspace_offset + workspace_words * 8;
  plan.tiles_offset = round_up(plan.exchange_offset + 2 * plan.exchange_words * 8, kLineBytes);

  const int lines = (tuning::most_shared_bytes(limits) - plan.tiles_offset) / plan.warps() / kLineBytes;
  plan.tile_length = std::min(plan.part_length, (lines - 1) * kWarp);
  plan.shared_bytes = plan.tiles_offset + plan.warps() * plan.pitch() * int(sizeof(float));

  plan.copied = problem.list(Role::logits).stride == 1 && !adjusts(problem) && plan.holds_all();
  plan.copy = best_copy(limits);
  plan.readable = readable_logits(problem);
  return plan;
}

std::optional<core::RowProblem> log_total_pass(const SampleProblem& problem) {
  if (problem.logprobs != Logprobs::raw || !has_logprobs(problem) || problem.length == 0) return std::nullopt;
  const Role carrier = log_total_carrier(problem);
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a type of 0 marks an absent array
  core::RowProblem pass{};
  pass.operation = Operation::logsumexp;
  pass.pass = core::Pass::log_total;
  pass.length = problem.length;
  pass.rows = problem.rows;
  pass.inner = 1;  // even for a strided axis, so that the layout changes no bit
  pass.axis_rank = 1;
  pass.rank = 1 + problem.rank;
  pass.evenly_spaced = problem.rank == 1 ? ~0U : 0;
  pass.array[core::kInput] = problem.list(Role::logits);  // NOLINT(cppcoreguidelines-slicing)
  pass.array[core::kOutput] = problem.list(carrier);      // NOLINT(cppcoreguidelines-slicing)
  pass.dims[0] = {problem.length, {problem.list(Role::logits).stride}};
  for (int d = 0; d < problem.rank; ++d) {
    const auto& dim = problem.dims[d];
    pass.dims[1 + d] = {dim.extent, {dim.stride[int(Role::logits)], dim.stride[int(carrier)]}};
  }
  return pass;
}

}  // namespace softly::cuda
