// The CPU's planner for softmax: a pure function from a pass and a machine to the way that it will be run.
//
// A row is divided into pieces, whose length depends only on the vector's, and every strategy adds up a piece
// and merges the pieces in the same order. So one choice alone affects the bits: whether lanes run along a
// row or across rows. It follows from RowProblem::inner.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/problem.hpp"
#include "cpu/runtime/machine.hpp"
#include "cpu/runtime/threads.hpp"

namespace softly::cpu {

/// Whether the operation needs its general form, kPerRow: a scale of any size and a sink, for each row.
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

enum class Strategy : uint8_t {
  lone_row,
  row_by_row,
  line_by_line,
  short_rows,
  long_rows,
  split_rows,
  columns,
  split_columns
};

/// The regions of a thread's scratch memory. A slot holds one staged tile.
enum Region : uint8_t {
  kStagedInput,    // `input_slots` slots
  kStagedPartner,  // as many, for the second elements of pairs
  kSpare,          // one slot, for the bias or for softcap's x
  kSpans,          // the span of each row of a tile
  kStagedOutput,   // one slot, a buffer for streaming.hpp, or a value a row
  kKeptTerms,      // one group's weights
  kMaxima,         // a vector for each piece of a row or lane set
  kStates,         // for each lane set, the `levels` states of a MergeTree and its total
  kRegionCount
};

/// Room for any operation's State.
constexpr int kStateVectors = 3;

struct SoftmaxPlan {
  Strategy strategy;
  bool across;  // lanes hold different rows
  int threads;

  int64_t piece_length;
  int64_t pieces;  // in a row
  int levels;      // in a MergeTree of that many pieces

  int64_t group_rows;  // rows that are worked on together
  int64_t groups;
  int64_t lane_sets;  // in a group; a lane set is as many rows as a vector has lanes

  int64_t part_pieces;  // the split strategies share a row between threads in parts of 2^k pieces
  int64_t parts;

  bool direct_input;     // read where it lies, and not through a staged copy in the working type
  bool direct_output;    // the same for writing
  bool stream;           // the output's stores are non-temporal
  bool terms_in_output;  // a row's weights wait where its results will go, and not in scratch

  int64_t pitch;      // elements from one line of a staged tile to the next
  int64_t slot_size;  // elements in a slot, which holds one piece of each row of a group
  int input_slots;    // slots in use at once

  size_t region_offset[kRegionCount];
  size_t thread_bytes;  // each thread's scratch
  size_t shared_bytes;  // the parts' states, which follow the last thread's scratch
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
