// The CPU sampler's planner: a pure function from a call and a thread count to the use of threads and memory.
#pragma once

#include <cstddef>

#include "core/sampling/drafts.hpp"
#include "cpu/runtime/threads.hpp"

namespace softly::cpu {

/// Room for a thread's Part.
constexpr size_t kPartBytes = 256;

/// Either each thread takes whole rows, or all threads take a part of each row.
struct SamplePlan {
  int threads;
  int parts;              // of a row: 1, or `threads`
  int32_t part_length;    // whole tiles
  int32_t pieces;         // in a row
  int32_t buffer_length;  // the tokens that a thread can keep staged: whole tiles
  int32_t capacity;       // of a thread's candidates
  int stratum_bits;       // a subsample takes one token in 2^stratum_bits

  // Offsets into a thread's scratch, which starts with its Part.
  size_t buffer_offset;
  size_t z_offset;
  size_t ids_offset;
  size_t weights_offset;
  size_t bins_offset;
  size_t thread_bytes;

  // The tables of each row in progress follow the last thread's scratch: the pieces' sums, then their maxima.
  size_t maxima_offset;
  size_t table_bytes;

  [[nodiscard]] size_t scratch_bytes() const {
    return threads * thread_bytes + threads / parts * table_bytes;
  }
};

SamplePlan plan_sampling(const core::SampleProblem& problem, int threads);

/// Each model takes scratch by this one plan, whose rows are the requests.
SamplePlan plan_sampling(const core::DraftProblem& problem, int threads);

/// A subsample is stratified: it takes this token from each stratum of 2^stratum_bits. The place within the
/// stratum is hashed, so that it follows no period of a row.
SOFTLY_INLINE int32_t subsampled_token(int32_t stratum, int stratum_bits) {
  const uint32_t scrambled = uint32_t(stratum) * uint32_t(stratum) * 0x9E3779B9;
  return stratum << stratum_bits | int32_t(scrambled >> (32 - stratum_bits));
}

/// A planned call, ready to run.
struct SampleJob {
  const core::SampleProblem& problem;
  const SamplePlan& plan;
  Workers workers;
  std::byte* scratch;  // aligned to a cache line
};

struct DraftJob {
  const core::DraftProblem& problem;
  SampleJob target;
  SampleJob draft;
};

}  // namespace softly::cpu
