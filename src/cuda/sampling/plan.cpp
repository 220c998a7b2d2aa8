#include "cuda/sampling/plan.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/rows/planner.hpp"
#include "cuda/rows/tuning.hpp"
#include "cuda/sampling/tuning.hpp"

namespace softly::cuda {
namespace {

using core::ceil_div;
using core::Role;
using core::SampleProblem;
using namespace tuning::sampling;

int logit_size(const SampleProblem& problem) { return core::size_of(problem.list(Role::logits).dtype); }

/// With both a bias by ids and penalties, a tile has its z before its tallies are used.
int floats_for_each_token(const SampleProblem& problem) {
  return problem.penalised_ids > 0 && problem.list(Role::bias_ids).length > 0 ? 2 : 1;
}

/// A block stages `tiles` floats for each token, and the launch has `clusters`.
int blocks_for(const SampleProblem& problem, int64_t clusters, int tiles, const Limits& limits) {
  const int64_t to_hold = ceil_div(problem.length * tiles, kBlockTokens);
  const int64_t to_fill = std::min<int64_t>(kFillingBlocks / clusters, problem.length / kFewestBlockTokens);
  return int(std::clamp<int64_t>(std::max(to_hold, to_fill), 1, limits.cluster_size));
}

/// Whether every row only takes a small top_k from f32 logits that need no adjustment.
bool is_light(const SampleProblem& problem) {
  const int64_t k = problem.has(Role::top_k) ? 0 : problem.count(Role::top_k, 0);
  return k > 0 && k <= kLightTopK && problem.list(Role::logits).dtype == Dtype::f32 && !adjusts(problem);
}

int threads_to_share(int tokens, int each) {
  return std::clamp(int(std::bit_ceil(unsigned(tokens / each))), kWarp, SamplePlan::kMostThreads);
}

int threads_for(const SampleProblem& problem, int blocks) {
  const int64_t all_blocks = problem.rows * blocks;
  const int tokens = all_blocks <= kFillingBlocks ? 4 : kThreadTokens;
  const int most =
      is_light(problem) && all_blocks > kFillingBlocks / 2 ? kLightThreads : SamplePlan::kMostThreads;
  return std::min(threads_to_share(problem.length / blocks, tokens), most);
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

/// Gives the place of so many more bytes of a plan's shared memory.
int take(SamplePlan& plan, int bytes, int alignment = 16) {
  const int offset = round_up(plan.shared_bytes, alignment);
  plan.shared_bytes = offset + bytes;
  return offset;
}

/// All but how the tokens are reached.
SamplePlan plan_passes(int blocks, int threads, int top_n) {
  SamplePlan plan{};
  plan.blocks = blocks;
  plan.threads = threads;
  plan.most_keys = std::max(threads, top_n);
  plan.shared_bytes = sizeof(SampleHeader);
  // The workspace holds the histogram, or every block's group maxima, or the keys and their sorted order. The
  // longest rounds of the exchange are kWarp bins from each block, and the keys to be ranked.
  const int workspace_words =
      std::max({plan.bins() + kWarp, blocks * SamplePlan::kGroups / 2, threads + plan.most_keys});
  plan.exchange_words = std::max(kWarp * blocks, plan.most_keys + blocks);
  plan.workspace_offset = take(plan, workspace_words * 8);
  plan.exchange_offset = take(plan, 2 * plan.exchange_words * 8);
  return plan;
}

/// Sets the lengths of parts and tiles, if a block stages `tiles` floats for each token.
void size_tiles(SamplePlan& plan, int length, int tiles, const Limits& limits) {
  const int for_top_tokens = 3 * 8 * (plan.most_keys - plan.threads);
  const int room =
      tuning::most_shared_bytes(limits) + for_top_tokens - round_up(plan.shared_bytes, kLineBytes);
  plan.part_length = round_up(std::max(1, ceil_div(length, plan.parts())), kWarp);
  plan.staged.tile_length =
      std::min(plan.part_length, (room / (tiles * plan.warps()) / kLineBytes - 1) * kWarp);
}

void add_tiles(SamplePlan& plan, const SampleProblem& problem, const Limits& limits) {
  StagedPlan& staged = plan.staged;
  const int floats = plan.warps() * staged.pitch();
  staged.tiles_offset = take(plan, floats_for_each_token(problem) * floats * int(sizeof(float)), kLineBytes);
  staged.tallies_offset = (floats_for_each_token(problem) - 1) * floats;
  staged.copied = problem.list(Role::logits).stride == 1 && !adjusts(problem) && plan.holds_all();
  staged.copy = best_copy(limits);
  staged.readable = readable_logits(problem);
}

/// Whether every row of an array starts at an aligned pack.
bool has_aligned_rows(const SampleProblem& problem, Role role) {
  auto bits = reinterpret_cast<uintptr_t>(problem.list(role).data);
  for (int d = 0; d < problem.rank; ++d)
    bits |= problem.dims[d].stride[int(role)] * core::size_of(problem.list(role).dtype);
  return bits % 16 == 0;
}

bool can_stream(const SampleProblem& problem) {
  const core::List& bias = problem.list(Role::bias);
  const bool reads_bias_alike = bias.stride == 1 && bias.dtype != Dtype::f64 &&
                                has_aligned_rows(problem, Role::bias) &&
                                has_aligned_rows(problem, Role::logits);
  return problem.length >= kShortestStreamedRow && problem.list(Role::logits).stride == 1 &&
         !problem.has(Role::probs) && (!problem.has(Role::bias) || reads_bias_alike);
}

/// That of all rows, or nothing if each has its own. It is 0 for none.
std::optional<int64_t> common_top_k(const SampleProblem& problem) {
  if (problem.has(Role::top_k)) return std::nullopt;
  const int64_t k = problem.count(Role::top_k, 0);
  return k > 0 && k < problem.length ? k : 0;
}

/// Whether every row is greedy, or has a top_k that the groups' maxima bound.
bool has_few_candidates(const SampleProblem& problem) {
  const int64_t k = common_top_k(problem).value_or(0);
  return problem.is_always(Role::temperature, 0) || (k > 0 && k <= SamplePlan::kGroups);
}

SamplePlan plan_streamed(const SampleProblem& problem, int blocks) {
  SamplePlan plan = plan_passes(blocks, SamplePlan::kMostThreads, problem.top_n);
  const int places =
      problem.length + (has_aligned_rows(problem, Role::logits) ? 0 : StreamedPlan::kOctet - 1);
  plan.streams = true;
  plan.part_length = round_up(ceil_div(places, plan.parts()), StreamedPlan::kTurn);

  const int tokens = plan.block_length();
  const int marked = has_patches(problem) ? tokens : 0;
  const int patches =
      int(std::min<int64_t>(marked, problem.penalised_ids + problem.list(Role::bias_ids).length));
  plan.streamed = {.maxima_offset = take(plan, std::max(tokens / StreamedPlan::kCell * 2, patches * 4)),
                   .sums_offset = take(plan, tokens / StreamedPlan::kTurn * 8),
                   .list_offset = take(plan, StreamedPlan::kListedCells * 2),
                   .allowed_offset = take(plan, problem.has(Role::allowed) ? tokens / 8 : 0),
                   .patched_offset = take(plan, marked / 8),
                   .bases_offset = take(plan, marked / 32 * 2),
                   .patches_offset = take(plan, patches * 4),
                   .most_patches = patches,
                   .prefetched_turns = kPrefetchedBytes / StreamedPlan::kTurn / logit_size(problem),
                   .defers = !has_few_candidates(problem)};
  return plan;
}

/// The blocks fill the chip once, unless more are needed to fit the tables. A plan that fits has fewer than
/// 2^16 cells and patches.
std::optional<SamplePlan> plan_streamed(const SampleProblem& problem, const Limits& limits) {
  if (!can_stream(problem)) return std::nullopt;
  const int most = std::min(limits.cluster_size, problem.length / kFewestBlockTokens);
  const int64_t wanted =
      std::max(kMultiprocessors / problem.rows, std::min<int64_t>(2, 2 * kMultiprocessors / problem.rows));
  const int to_fill = int(std::clamp<int64_t>(wanted, 1, most));
  for (int blocks = to_fill; blocks <= most; ++blocks) {
    const SamplePlan plan = plan_streamed(problem, blocks);
    if (plan.shared_bytes <= tuning::most_shared_bytes(limits)) return plan;
  }
  return std::nullopt;
}

/// Whether most rows will need all their exact weights, or are ranked far down, so that streaming would only
/// add a reading.
bool is_dense(const SampleProblem& problem, bool compares) {
  if (has_logprobs(problem) && problem.logprobs == Logprobs::tempered) return true;
  if (has_few_candidates(problem) || !common_top_k(problem)) return false;
  if (common_top_k(problem) > 0) return true;
  // Nearly every large batch without filters defers a row, which costs what streaming gains in plain f32.
  if (problem.is_always(Role::top_p, 1))
    return (compares && problem.is_always(Role::min_p, 0)) || (logit_size(problem) == 4 && !adjusts(problem));
  const Role temperature = problem.filters_apart ? Role::filter_temperature : Role::temperature;
  return !problem.has(Role::top_p) && !problem.has(temperature) &&
         problem.real(temperature, 0) >= kLeastWideTemperature;
}

/// The tokens in a batch from which streaming is quicker.
int64_t least_streamed(const SampleProblem& problem) {
  const bool few = has_few_candidates(problem);
  if (few && adjusts(problem)) return has_patches(problem) ? kLeastStreamedWithPatches : 0;
  return (few ? kLeastStreamed : kLeastStreamedToDefer) * logit_size(problem) / (adjusts(problem) ? 8 : 4);
}

}  // namespace

SamplePlan plan_staged(const SampleProblem& problem, const Limits& limits) {
  const int blocks = blocks_for(problem, problem.rows, floats_for_each_token(problem), limits);
  SamplePlan plan = plan_passes(blocks, threads_for(problem, blocks), problem.top_n);
  size_tiles(plan, problem.length, floats_for_each_token(problem), limits);
  add_tiles(plan, problem, limits);
  return plan;
}

SamplePlan plan_sampling(const SampleProblem& problem, const Limits& limits, bool compares) {
  const SamplePlan staged = plan_staged(problem, limits);
  if (staged.holds_all() &&
      (is_dense(problem, compares) || problem.rows * problem.length < least_streamed(problem)))
    return staged;
  return plan_streamed(problem, limits).value_or(staged);
}

std::pair<SamplePlan, SamplePlan> plan_verdicts(const core::DraftProblem& problem, const Limits& limits) {
  const SampleProblem& target = problem.target;
  if (!problem.has_draft_logits) return {plan_passes(1, kWarp, 0), plan_passes(1, kWarp, 0)};
  const int tiles = 2 * floats_for_each_token(target);
  const int blocks = blocks_for(target, problem.requests(), tiles, limits);
  SamplePlan first = plan_passes(blocks, threads_to_share(target.length / blocks, kThreadTokens), 0);
  first.exchange_words = first.parts();  // it only adds up, and needs no workspace
  first.shared_bytes = sizeof(SampleHeader);
  first.exchange_offset = take(first, 2 * first.exchange_words * 8);
  size_tiles(first, target.length, tiles, limits);
  add_tiles(first, target, limits);
  SamplePlan second = first;
  add_tiles(second, problem.draft, limits);
  second.staged.barriers = 1;
  return {first, second};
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
