// The CPU planner: a pure function from a problem and a machine to the way that it will be run.
//
// A row is cut into pieces, whose length depends only on the vector's, and every strategy adds up a piece and
// merges the pieces in the same order. So one choice alone affects the bits: whether lanes run along a row or
// across rows. It follows from RowProblem::inner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/problem.hpp"
#include "cpu/runtime/machine.hpp"
#include "cpu/runtime/threads.hpp"

namespace softly::cpu {

/// Whether the operation needs its general form: numbers of its own for each row, and a scale of any size.
SOFTLY_INLINE bool has_row_numbers(const core::RowProblem& problem) {
  return problem.has(core::kScale) || problem.has(core::kBiasScale) || has_sink(problem) ||
         problem.pass == core::Pass::sink_share || __builtin_fabs(problem.scale) > 0x1p100;
}

/// Whether the pass adds up pairs of elements, where the others exponentiate logits.
SOFTLY_INLINE bool reads_pairs(const core::RowProblem& problem) {
  return problem.from_result() || problem.pass == core::Pass::sum;
}

/// What kInput is paired with. A sum without weights pairs it with itself.
SOFTLY_INLINE core::Operand partner(const core::RowProblem& problem) {
  if (problem.from_result()) return core::kUpstream;
  return problem.has(core::kScale) ? core::kScale : core::kInput;
}

enum class Strategy : uint8_t { short_rows, long_rows, split_rows, columns, split_columns };

/// The parts of a thread's scratch memory.
enum Region : uint8_t {
  kStagedInput,    // `input_slots` blocks
  kStagedPartner,  // as many, for the second elements of pairs
  kSpare,          // one block, of the bias or of softcap's x
  kSpans,          // what each row of a block keeps
  kStagedOutput,   // one block, a Streamer's or Seam's buffer, or a value a row
  kKeptTerms,      // one group's first terms
  kMaxima,         // a vector for each piece of a row or strip
  kStates,         // for each strip, a cascade of `levels` summaries and its total
  kRegionCount
};

/// Room for any operation's summary.
constexpr int kStateVectors = 3;

struct SoftmaxPlan {
  Strategy strategy;
  bool across;  // lanes hold different rows
  int threads;

  int64_t piece_length;
  int64_t pieces;  // in a row
  int levels;      // in a cascade of that many pieces

  int64_t group_rows;  // rows that are worked on together
  int64_t groups;
  int64_t lane_sets;  // a strip is as many of a group's rows as a vector has lanes

  int64_t part_pieces;  // the split strategies share a row between threads in parts of 2^k pieces
  int64_t parts;

  bool direct_input;     // read where it lies, and not through a staged copy in the working type
  bool direct_output;    // the same for writing
  bool stream;           // the output's stores bypass the cache
  bool terms_in_output;  // a row's first terms wait where its results will go, and not in scratch

  int64_t pitch;      // elements from one line of a staged block to the next
  int64_t slot_size;  // elements in a staged block
  int input_slots;    // staged blocks in use at once

  size_t region_offset[kRegionCount];
  size_t thread_bytes;  // each thread's scratch
  size_t shared_bytes;  // the parts' summaries, which follow the last thread's scratch
};

SoftmaxPlan make_plan(const core::RowProblem& problem, const Machine& machine);

/// "strategy (layout); sizes".
std::string explain(const SoftmaxPlan& plan);

/// A planned pass, ready to run.
struct SoftmaxJob {
  const core::RowProblem& problem;
  const SoftmaxPlan& plan;
  Workers workers;
  std::byte* scratch;  // aligned to a cache line
};

}  // namespace softly::cpu
