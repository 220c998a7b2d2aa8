// How a pass over rows is launched: its strategy, its grid and its shared memory. The planner is a pure
// function of the problem and the device's limits. These words have one meaning throughout the back end:
//
//   pack   adjacent elements that move as one, usually 16 bytes
//   team   the lanes of one warp that share a row
//   piece  a contiguous range of a row that one block (for segments, one warp) reduces to a mergeable state
//   part   the range of a piece that one team takes
//   share  the elements of a row that one thread holds in its registers, each in a slot
//   tile   elements of one or several rows that are staged in shared memory together
//   span   the positions of a row that `lengths`, `causal` and `window` keep
//   table  rows that lie side by side when the axis is strided; each is one of the table's columns
#pragma once

#include <cstdlib>
#include <string>
#include <variant>

#include "core/scoring.hpp"
#include "cuda/rows/divisor.hpp"
#include "cuda/runtime/limits.hpp"

namespace softly::cuda {

/// Which options an operation has. Each reader costs more instructions than the one before.
enum class Reader : uint8_t {
  plain,    // one positive scale
  per_row,  // also those that change no element: a span and a sink
  usual,    // also `where`, a bias and a softcap, with one ordinary scale, in arrays that have_short_steps()
  general   // all of them, in any arrays
};

/// How packs get from global to shared memory: through registers, by cp.async, or by the TMA.
enum class Copy : uint8_t { plain, asynchronous, bulk };

/// With s the strides of some dims and e their extents, the offset of index i is
///
///     i * s0 + i / e0 * (s1 - s0 * e0) + i / (e0 * e1) * (s2 - s1 * e1) + ...
///
/// This gives the factor of dim `d`'s term, where dim `first` is s0's.
template <int N>
SOFTLY_INLINE int64_t step_of(const core::RowLayout<N>& layout, core::Operand operand, int d, int first) {
  const auto& dims = layout.dims;
  return dims[d].stride[operand] - (d > first ? dims[d - 1].stride[operand] * dims[d - 1].extent : 0);
}

/// Whether a row's offset has up to kShortTerms such terms, and all their factors, all rows and all positions
/// fit 32 bits with room to spare.
constexpr int kShortTerms = 3;
constexpr int kMostShortIndex = 1 << 29;

template <int N>
bool have_short_steps(const core::RowLayout<N>& layout) {
  bool fit = layout.rank - layout.axis_rank <= kShortTerms && layout.rows < kMostShortIndex &&
             layout.length < kMostShortIndex;
  for (int d = layout.axis_rank; fit && d < layout.rank; ++d) {
    for (int o = 0; o < N; ++o) fit &= std::abs(step_of(layout, o, d, layout.axis_rank)) <= INT32_MAX;
  }
  return fit;
}

struct AddressRange {
  uintptr_t begin;
  uintptr_t end;

  /// Makes it cover `extent` copies of itself, `stride` bytes apart.
  void extend(int64_t extent, int64_t stride) { (stride < 0 ? begin : end) += (extent - 1) * stride; }
};

/// The addresses from an operand's lowest byte to its highest. All of them lie in the operand's allocation,
/// so a kernel may read them even where they are no elements.
AddressRange address_range(const core::RowProblem& problem, core::Operand operand);

/// A line of the caches and of shared memory. Tiles start on one: the TMA divides a copy at the lines, so a
/// tile that started between two would split sectors of global memory.
constexpr int kLineBytes = 128;

constexpr int kMostStreams = 2;

/// How the teams of a block divide their piece of a row.
struct Parts {
  int lanes;          // in a team
  int count;          // with 1, each team of the block has its own row
  int length;         // in elements
  int states_offset;  // in shared memory, after the mbarriers
};

/// Rows that go straight into registers, a part to each team.
struct RegisterRows {
  Parts parts;
  int width;       // the elements that move as one: a pack, or 1
  int slots;       // the most elements in a lane
  Divisor step;    // from a lane's elements to its next ones
  bool scattered;  // no 32-bit stride leads from element to element, or a bias has an unusual type
  bool spans;      // teams are whole warps, which skip the packs outside a span
  int rows_ahead;  // how far ahead the row is that a team prefetches, or 0
};

/// Where one operand's tile lies in shared memory, and how it is copied. A tile is a stack of ranges, each of
/// which is a row or a whole table.
struct TileLayout {
  core::Operand operand;
  bool staged;  // otherwise the operand is absent, or is read where it lies
  bool flat;    // the ranges are adjacent, and move as one
  int size;     // of an element; in bytes, like the offset and the pitch
  int offset;
  int pitch;  // from one range to the next
  /// If it is not 0, an option's rows move a run at a time, and each run starts so much further on than the
  /// pitch says. The rows of a run are adjacent, or one and the same with a pitch of 0.
  int run_pitch;
  int movers;  // the threads that move a range by itself
  AddressRange readable;
};

/// Short rows that are not whole packs, and small tables. Each warp stages some in shared memory, and its
/// lanes take elements in turn.
struct TiledRows {
  /// After the streams come `where`, and the bias or the logits that a softcap's slope needs.
  enum : uint8_t { kFlags = kMostStreams, kReals, kInputs };

  Divisor lanes;  // that share a row
  int slots;      // the most elements in a lane
  Divisor width;  // the rows in a range
  int rows;       // of a warp
  int turns;      // rows that each team takes, one after another
  int team_step;  // team t has row t * team_step + turn * turn_step
  int turn_step;
  int warp_bytes;
  bool even;  // in the streams and the output, each range is a pitch after the last; otherwise its alignment
              // shifts it
  TileLayout inputs[kInputs];
  TileLayout output;  // lies over the first input, and never overtakes its unread rows
  Copy copy;
};

/// Long rows whose elements need no options. Each warp stages one part of a row in shared memory and passes
/// over it three times.
struct StagedRows {
  Parts parts;
  int part_bytes;  // shared memory for one part of one input
  int parts_offset;
  AddressRange readable[kMostStreams];
  Copy copy;
  bool admits_later;  // softly's next kernel overlaps this one
};

/// A strided axis, straight into registers. Threads go across adjacent rows, which lie side by side like the
/// columns of a table, and down them.
struct RegisterColumns {
  Divisor across;
  Divisor down;
  int slots;  // the most elements in a thread
  int piece_length;
  bool scattered;  // as in RegisterRows
};

/// How a pack of adjacent columns lies in an operand.
enum class PackLayout : uint8_t {
  aligned,    // adjacent, and aligned as a whole
  broadcast,  // one element serves all
  strided,    // evenly spaced
  scattered   // anywhere, or a bias has an unusual type
};

/// Columns that come in whole packs. Each thread stages a pack of them at several positions.
struct StagedColumns {
  int across;  // threads across a tile
  int down;
  int turns;  // positions that each thread takes
  int team;   // lanes that merge a column's states
  PackLayout layouts[core::kWhere + 1];
  int states_offset;  // in shared memory, after the tile
  int endings_offset;
  int prefetch;  // how many tiles ahead, or 0
  Copy copy;
};

/// Pass::sum, which folds a gradient onto a broadcast bias or sink.
struct Sum {
  static constexpr int kMostThreads = 1024;
  int down;  // threads that share a row
};

struct RowPlan {
  std::variant<RegisterRows, TiledRows, StagedRows, RegisterColumns, StagedColumns, Sum> strategy;
  Reader reader = Reader::plain;
  int threads = 0;
  int shared_bytes = 0;
  int64_t groups = 0;  // blocks across the batch; each takes one or several rows
  int64_t pieces = 1;  // blocks along a row: a cluster, unless the row is split
  bool split = false;  // the row is too long for the chip, and is read twice

  // When a row is split, each piece leaves a state in scratch memory. Each further launch merges `kFanIn`
  // states into one, and the last leaves the row's state for the second reading.
  static constexpr int kFanIn = 256;
  int states_per_piece = 1;
  size_t scratch_bytes = 0;
};

/// With scales up to this, a quarter of x * scale + bias * bias_scale cannot overflow.
constexpr double kLargestOrdinaryScale = 2;

/// What the planner has to know of an operation, beside its arrays.
struct Demands {
  Reader reader;  // never Reader::usual
  bool usual;     // whether that may stand in for it
  /// Whether the staged columns have its options. That sets the order of additions, so no layout may bear on
  /// it.
  bool stages_columns;
  int state_size;
  bool is_loss = false;
  int merges = 1;                 // see kMerges in operation.cuh
  int64_t most_held = INT64_MAX;  // a longer row along the last axis is staged
};

RowPlan plan(const core::RowProblem& problem, const Demands& demands, const Limits& limits);

/// Another family's rows as a pass of softmax, for the planner. `streams` names its input, its output, and
/// any second input.
template <int N>
core::RowProblem rows_of(const core::ScoringProblem<N>& problem,
                         std::initializer_list<core::Operand> streams) {
  core::RowProblem rows;
  static_cast<core::Extents&>(rows) = problem;
  if (problem.along_last_axis) rows.inner = 1;
  rows.evenly_spaced = 0;
  for (int d = 0; d < problem.rank; ++d) rows.dims[d] = {problem.dims[d].extent, {}};
  core::Operand to = 0;
  for (const core::Operand from : streams) {
    rows.array[to] = problem.array[from];
    for (int d = 0; d < problem.rank; ++d) rows.dims[d].stride[to] = problem.dims[d].stride[from];
    rows.evenly_spaced |= (problem.evenly_spaced >> from & 1) << to++;
  }
  return rows;
}

/// Suits a plan to rows whose states are given. Nothing is merged, so no cluster is needed.
inline void leave_unmerged(RowPlan& plan) {
  plan.split |= plan.pieces > 1;
  plan.scratch_bytes = 0;
}

/// Lets the blocks of staged rows run apart, if the batch is large. Each part then leaves its own state, and
/// one warp merges those in the cluster's order, so the bits stay the same.
void uncluster(RowPlan& plan, const core::RowProblem& problem, const Demands& demands);

/// For a pass of softmax.
RowPlan plan(const core::RowProblem& problem, const Limits& limits);

std::string explain(const core::Extents& problem, const RowPlan& plan);

}  // namespace softly::cuda
