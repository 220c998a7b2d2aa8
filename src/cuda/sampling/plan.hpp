// How a call to the sampler is launched. Only integers are summed, so no choice here can change a result.
#pragma once

#include <optional>

#include "core/sampling/drafts.hpp"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {

/// A warp has one tile of its part in shared memory, as f32. If that is not the whole part, every pass stages
/// the tiles one by one again.
struct StagedPlan {
  int tile_length;  // a multiple of kWarp
  int tiles_offset;
  int tallies_offset;  // in floats from a tile; 0 if a token's tally may lie where its z will
  int barriers;        // which of the header's sets the copies use
  bool copied;         // a Loader stages the logits, since they are adjacent, need no adjustment, and fit
  Copy copy;
  AddressRange readable;

  /// Floats from one warp's tile to the next, with room for a misaligned start and for padding.
  [[nodiscard]] SOFTLY_INLINE int pitch() const { return tile_length + kWarp; }
};

/// The logits stay in global memory, and shared memory has what lets a pass skip or adjust them.
struct StreamedPlan {
  static constexpr int kOctet = 8;             // adjacent tokens, which one lane reads together
  static constexpr int kCell = 2 * kOctet;     // the tokens that have one maximum
  static constexpr int kTurn = kCell * kWarp;  // of a warp
  static constexpr int kListedCells = 1024;    // that a pass reads in one round

  int maxima_offset;  // the patches' tallies lie here first
  int sums_offset;
  int list_offset;
  int allowed_offset;
  int patched_offset;
  int bases_offset;
  int patches_offset;
  int most_patches;
  int prefetched_turns;
  bool defers;  // a second launch follows, which stages the rows that need all their exact weights
};

/// A cluster of blocks takes a row, and each of its warps a part: a range of ids. Offsets are bytes of shared
/// memory.
struct SamplePlan {
  static constexpr int kMostThreads = 256;
  static constexpr int kGroups = 4 * kWarp;  // of tokens, whose maxima bound the cut-off of top_k

  int threads;  // a power of two, and also the most candidates of a draw
  int blocks;   // that share a row
  int part_length;
  int most_keys;       // that are ranked
  int exchange_words;  // in each of the two buffers
  int exchange_offset;
  int workspace_offset;
  int shared_bytes;
  bool streams;  // which of these two serves
  StagedPlan staged;
  StreamedPlan streamed;

  [[nodiscard]] SOFTLY_INLINE int warps() const { return threads / kWarp; }
  [[nodiscard]] SOFTLY_INLINE int parts() const { return warps() * blocks; }
  [[nodiscard]] SOFTLY_INLINE int bins() const { return 2 * threads; }
  [[nodiscard]] SOFTLY_INLINE int block_length() const { return warps() * part_length; }
  [[nodiscard]] SOFTLY_INLINE bool holds_all() const { return staged.tile_length == part_length; }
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
  uint64_t copy_barriers[2][SamplePlan::kMostThreads / kWarp];
  uint64_t warp_totals[SamplePlan::kMostThreads / kWarp];
  uint64_t broadcast[2];
  Tally tally;
  int listed_cells;  // by all passes so far
  int patches;
};

/// What the sampler leaves of a row in scratch memory, for the verification of a draft.
struct RowSummary {
  detail::RankKey least_kept;
  uint64_t total;  // of the kept weights; 0 for a greedy row
  float max;       // NaN for an invalid row, and -inf while it is deferred
  float temperature;
  float drafted;  // the z of the row's draft token
  int32_t token;  // unless the row is compared with the other model's
};

/// The kernel's argument.
struct SampleJob {
  SamplePlan plan;
  RowSummary* summaries;  // if it is not null, they are written in place of the tokens
  bool compares;          // a row that has a draft token will be compared with the other model's
  bool has_details;
  bool takes_deferred;  // it is the second launch, and leaves all other rows alone
  core::SampleProblem problem;
};

/// The argument of the kernel that follows the sampler's, and gives each request its tokens.
struct VerdictJob {
  SampleJob target;
  SampleJob draft;
};

/// `compares` is as in the job.
SamplePlan plan_sampling(const core::SampleProblem& problem, const Limits& limits, bool compares = false);

SamplePlan plan_staged(const core::SampleProblem& problem, const Limits& limits);

/// The plans of a VerdictJob. They stage a row of each model side by side.
std::pair<SamplePlan, SamplePlan> plan_verdicts(const core::DraftProblem& problem, const Limits& limits);

/// Whether the call has a bias by ids, or ids to penalise.
SOFTLY_INLINE bool has_patches(const core::SampleProblem& problem) {
  return problem.penalised_ids + problem.list(core::Role::bias_ids).length > 0;
}

/// Whether the call has a bias, a mask or penalties.
SOFTLY_INLINE bool adjusts(const core::SampleProblem& problem) {
  return problem.has(core::Role::bias) || problem.has(core::Role::allowed) || has_patches(problem);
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
