// The planner of the CPU's losses and divergences: a pure function from a call and a machine to its groups,
// tiles and memory.
//
// A group is adjacent rows that every operand steps through evenly, and belongs to one thread. A tile is one
// piece of some of them. The pieces are log_softmax's, so only `across` affects the bits.
#pragma once

#include "core/scoring.hpp"
#include "cpu/runtime/machine.hpp"
#include "cpu/runtime/threads.hpp"

namespace softly::cpu {

/// What the planner has to know of a call, beside its extents.
struct GroupDemands {
  bool across;    // lanes hold different rows
  bool in_place;  // the output replaces an input
  Dtype dtype;
  int64_t classes;  // of a row's elements, those that are reduced
  int64_t table_rows;
  int staged_tiles;
  int state_vectors;
};

struct GroupPlan {
  bool across;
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

  // A thread's scratch is its staged tiles, and then a MergeTree for each lane set of a tile.
  size_t tile_bytes;
  size_t trees_offset;
  size_t thread_bytes;
};

/// There is at least one row.
GroupPlan plan_groups(const core::Extents& problem, const GroupDemands& demands, const Machine& machine);

/// `what` is the family's name, and `instruction_set` that of the machine's.
std::string explain(const GroupPlan& plan, const char* what, const char* instruction_set);

/// A planned call, ready to run. Its own arrays have the working type.
template <class P>
struct GroupJob {
  using Problem = P;

  const Problem& problem;
  const GroupPlan& plan;
  Workers workers;
  double divisor;      // of the sum of the rows' values
  std::byte* scratch;  // aligned to a cache line
  void* row_values;    // written, if the problem has a total
};

}  // namespace softly::cpu
