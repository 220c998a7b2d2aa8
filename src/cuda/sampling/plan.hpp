// How a call to the sampler is launched. Only integers are summed, so no choice here can change a result.
#pragma once

#include <optional>

#include "core/sampling/problem.hpp"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {

/// A cluster of blocks takes a row, and each of its warps a part: a range of ids. A warp has one tile of its
/// part in shared memory, as f32. If that is not the whole part, every pass stages the tiles one by one
/// again.
struct SamplePlan {
  static constexpr int kMostThreads = 256;
  static constexpr int kGroups = 4 * kWarp;  // of tokens, whose maxima bound the cut-off of top_k

  int threads;      // a power of two, and also the most candidates that are ranked
  int blocks;       // that share a row
  int part_length;  // like the tile's, a multiple of kWarp
  int tile_length;
  int exchange_words;   // in each of the two buffers
  int exchange_offset;  // in shared memory, in bytes
  int workspace_offset;
  int tiles_offset;
  int shared_bytes;
  bool copied;  // a Loader stages the logits, since they are adjacent, need no adjustment, and fit
  Copy copy;
  AddressRange readable;

  [[nodiscard]] SOFTLY_INLINE int warps() const { return threads / kWarp; }
  [[nodiscard]] SOFTLY_INLINE int parts() const { return warps() * blocks; }
  [[nodiscard]] SOFTLY_INLINE int bins() const { return 2 * threads; }
  [[nodiscard]] SOFTLY_INLINE bool holds_all() const { return tile_length == part_length; }

  /// Floats from one warp's tile to the next, with room for a misaligned start and for padding.
  [[nodiscard]] SOFTLY_INLINE int pitch() const { return tile_length + kWarp; }
};

/// What shared memory starts with.
struct alignas(16) SampleHeader {
  /// What Row::gather() has found in this block: how many tokens, and their least and greatest levels.
  struct Tally {
    int count;
    uint32_t low;
    uint32_t high;
  };

  uint32_t group_maxima[SamplePlan::kGroups];
  uint64_t exchange_barriers[2];
  uint64_t copy_barriers[SamplePlan::kMostThreads / kWarp];
  uint64_t warp_totals[SamplePlan::kMostThreads / kWarp];
  uint64_t broadcast[2];
  Tally tally;
};

/// The kernel's argument.
struct SampleJob {
  SamplePlan plan;
  core::SampleProblem problem;
};

static_assert(sizeof(SampleJob) <= 4096, "a kernel's parameters hold 4 KiB");

SamplePlan plan_sampling(const core::SampleProblem& problem, const Limits& limits);

/// Whether the call has a bias, a mask or penalties.
SOFTLY_INLINE bool adjusts(const core::SampleProblem& problem) {
  using core::Role;
  return problem.has(Role::bias) || problem.has(Role::allowed) || problem.has(Role::prompt) ||
         problem.has(Role::history);
}

SOFTLY_INLINE bool has_logprobs(const core::SampleProblem& problem) {
  return problem.has(core::Role::logprob) || problem.has(core::Role::top_logprobs);
}

/// Raw log-probabilities come from log_softmax's own reduction, in a launch before the sampler's. It leaves
/// each row's Pass::log_total in the first element of this output.
SOFTLY_INLINE core::Role log_total_carrier(const core::SampleProblem& problem) {
  return problem.has(core::Role::logprob) ? core::Role::logprob : core::Role::top_logprobs;
}

/// That pass, if the call needs it.
std::optional<core::RowProblem> log_total_pass(const core::SampleProblem& problem);

}  // namespace softly::cuda
