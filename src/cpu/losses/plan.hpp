// The planner of the CPU's losses: a pure function from a call and a machine to its groups, tiles and memory.
//
// A group is adjacent rows that every operand steps through evenly, and belongs to one thread. A tile is one
// piece of some of them. The pieces are log_softmax's, so only `across` affects the bits.
#pragma once

#include "core/losses/problem.hpp"
#include "cpu/runtime/machine.hpp"
#include "cpu/runtime/threads.hpp"

namespace softly::cpu {

struct LossPlan {
  bool across;  // lanes hold different rows
  bool stream;  // the gradient's stores are non-temporal
  int threads;

  int64_t piece_length;
  int levels;  // in the MergeTree of a row's pieces

  int64_t group_rows;
  int64_t table_groups;  // in each table: the rows that differ only in their fastest dim
  int64_t groups;
  int64_t claim;  // the groups that a thread takes at once

  int64_t tile_rows;
  int64_t pitch;  // elements from one line of a staged tile to the next

  // A thread's scratch is two staged tiles, and then a MergeTree for each LaneSet of a tile.
  size_t tile_bytes;
  size_t thread_bytes;
};

/// The problem has at least one row.
LossPlan plan_loss(const core::loss::LossProblem& problem, const Machine& machine);

/// A planned call, ready to run. Its own arrays have the working type.
struct LossJob {
  const core::loss::LossProblem& problem;
  const LossPlan& plan;
  Workers workers;
  double divisor;      // of the sum of the rows' losses
  std::byte* scratch;  // aligned to a cache line
  void* row_losses;    // written, if the problem has a total
  void* smoothing;     // the weights of the classes in label smoothing
  bool weights_vary;   // if not, `smoothing` holds one piece of ones
};

}  // namespace softly::cpu
