// How a pass over rows is launched: its strategy, its grid and its shared memory. The planner is a pure
// function of the problem and the device's limits. These words have one meaning throughout the back end:
//
//   pack   adjacent elements that move as one, usually 16 bytes
//   team   the lanes of one warp that share a row
//   piece  a contiguous range of a row that one block (for segments, one warp) reduces to a mergeable state
//   part   one team's share of a piece
//   tile   elements of one or several rows that are staged in shared memory together
//   span   the positions of a row that `lengths`, `causal` and `window` keep
//   table  rows that lie side by side when the axis is strided; each is one of the table's columns
#pragma once

#include <string>
#include <variant>

#include "core/problem.hpp"
#include "cuda/runtime/limits.hpp"

namespace softly::cuda {

/// Which options a kernel is compiled with. Each reader costs more instructions than the one before.
enum class Reader : uint8_t {
  plain,   // one positive scale
  masked,  // attention's usual ones: any exclusion, and a bias with one ordinary scale
  general  // all of them, as run-time flags
};

/// How packs get from global to shared memory: through registers, by cp.async, or by the TMA.
enum class Copy : uint8_t { plain, asynchronous, bulk };

/// Short rows of whole aligned packs, straight into registers.
struct RegisterRows {
  int lanes;  // that share a row
  int packs;  // in each lane
};

constexpr int kMostStreams = 2;

/// Where one operand's tile lies in shared memory, and how it is copied. A tile is a stack of ranges: rows
/// for the tiled rows, and for the tiled columns all the columns' elements at one position.
struct TileLayout {
  int offset = 0;           // in bytes, like the pitch
  int pitch = 0;            // from one range to the next
  bool contiguous = false;  // a range's elements are adjacent
  bool flat = false;        // and so are the ranges, which then move as one
  int movers = 1;           // the threads that move a range
};

/// Any other short rows. Each warp stages its rows in shared memory, and its lanes take elements in turn.
struct TiledRows {
  int lanes;      // that share a row
  int slots;      // the most elements in a lane
  int turns;      // rows that each team takes, one after another
  int team_step;  // team t has row t * team_step + turn * turn_step
  int turn_step;
  int warp_bytes;
  TileLayout inputs[kMostStreams];
  TileLayout output;  // lies over the first input, and never overtakes its unread rows
  Copy copy;
};

/// Long rows. Each team of lanes stages one part of a row in shared memory and passes over it three times.
struct StagedRows {
  int lanes;          // in a team
  int parts;          // in a piece; with 1, each team of the block has its own row
  int part_length;    // in elements
  int part_bytes;     // shared memory for one part of one input
  int team_bytes;     // and for all that one team stages
  int states_offset;  // in shared memory, after the mbarriers
  int parts_offset;
  Copy copy;
};

/// Long 16-bit rows with a bias or `where`, all in whole aligned packs. They have the pieces and parts of
/// staged rows, but each part stays in registers.
struct HeldRows {
  static constexpr int kPacks = 8;  // in each lane
  static constexpr int kPartLength = kPacks * 8 * kWarp;
  StagedRows staged;
  int rows_ahead;  // how far ahead the row is that a block prefetches
};

/// A strided axis. A block stages a tile of adjacent rows, which lie side by side like the columns of a
/// table.
struct TiledColumns {
  int lanes;  // that share a column
  int slots;  // the most elements in a lane
  int piece_length;
  int width;                  // a table's columns in one tile
  int tiles_across;           // that cover a table's width
  int tables;                 // in one tile; more than 1 only if they are whole and flat
  uint32_t table_reciprocal;  // 2^32 / width, rounded up, or 0 for one table
  TileLayout inputs[kMostStreams];
  TileLayout output;
  int barrier_offset;
  int prefetch;    // how many tiles ahead the first reading of a flat table looks, or 0
  bool kept_only;  // each column is fetched by itself, and only what lies in its span
  Copy copy;
};

/// A few short columns, where latency is all that counts: a block each, straight into registers.
struct SpreadColumns {};

/// A strided axis whose columns come in whole packs. Each thread stages a pack of them at several positions.
struct StagedColumns {
  int across;          // threads across a tile; the rest of the block goes down it
  int turns;           // positions that each thread takes
  bool aligned_input;  // the packs are adjacent and aligned; otherwise elements move one by one
  bool aligned_output;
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
  std::variant<RegisterRows, TiledRows, StagedRows, HeldRows, TiledColumns, SpreadColumns, StagedColumns, Sum>
      strategy;
  Reader reader = Reader::plain;
  int threads = 0;
  int shared_bytes = 0;
  int64_t groups = 0;  // blocks across the batch; each takes one or several rows
  int64_t pieces = 1;  // blocks along a row: a cluster, unless the row is split
  bool split = false;  // the row is too long for the chip, and is read twice

  // When a row is split, each piece leaves a state in scratch memory. Each further launch merges `kFanIn`
  // states into one, and the last leaves the row's ending for the second reading.
  static constexpr int kFanIn = 256;
  size_t scratch_bytes = 0;
};

RowPlan plan(const core::RowProblem& problem, const Limits& limits);

std::string explain(const core::RowProblem& problem, const RowPlan& plan);

/// With scales up to this, a quarter of x * scale + bias * bias_scale cannot overflow.
constexpr double kLargestOrdinaryScale = 2;

struct AddressRange {
  uintptr_t begin;
  uintptr_t end;

  /// Makes it cover `extent` copies of itself, `stride` bytes apart.
  void extend(int64_t extent, int64_t stride) { (stride < 0 ? begin : end) += (extent - 1) * stride; }
};

/// The addresses from an operand's lowest byte to its highest. All of them lie in the operand's allocation,
/// so a kernel may read them even where they are no elements.
AddressRange address_range(const core::RowProblem& problem, core::Operand operand);

}  // namespace softly::cuda
