// How a problem is launched. The planner is a pure function of the problem and the device's limits.
#pragma once

#include <string>
#include <variant>

#include "core/problem.hpp"
#include "cuda/runtime/limits.hpp"

namespace softly::cuda {

/// Which options a kernel has. Each reader costs more instructions than the last.
enum class Reader : uint8_t {
  plain,   // one positive scale
  masked,  // attention's usual ones: any exclusion, and a bias with one ordinary scale
  general  // all of them, as run-time flags
};

/// How whole packs of 16 bytes get from global to shared memory.
enum class Copy : uint8_t { plain, asynchronous, bulk };

/// Short rows of whole aligned packs, straight into registers.
struct RegisterRows {
  int lanes;  // a row
  int packs;  // a lane
};

constexpr int kMostStreams = 2;

/// One operand's rows or columns in shared memory, and how they get there or back.
struct TileLayout {
  int offset = 0;           // in bytes, like the pitch
  int pitch = 0;            // from one run to the next
  bool contiguous = false;  // a run's elements are adjacent
  bool flat = false;        // and so are the runs, which then move as one
  int movers = 1;           // the threads that move a run
};

/// Any other short rows. Each warp stages its rows in shared memory, and its lanes take elements in turn.
struct TiledRows {
  int lanes;      // a row
  int slots;      // the most elements a lane
  int turns;      // rows a team
  int team_step;  // team t has row t * team_step + turn * turn_step
  int turn_step;
  int warp_bytes;
  TileLayout inputs[kMostStreams];
  TileLayout output;  // lies over the first input, and never overtakes its unread rows
  Copy copy;
};

/// Long rows. Each team of lanes stages one part of a row in shared memory and passes over it three times.
struct StagedRows {
  int lanes;        // a team
  int parts;        // a row's teams in one block; with 1, each team of the block has its own row
  int part_length;  // in elements
  int part_bytes;   // shared memory for one part of one input
  int team_bytes;
  int states_offset;  // in shared memory, after the barriers
  int parts_offset;
  Copy copy;
};

/// Long 16-bit rows with a bias or `where`, all in whole aligned packs: cut like staged rows, held in
/// registers.
struct HeldRows {
  static constexpr int kPacks = 8;  // a lane
  static constexpr int kPartLength = kPacks * 8 * kWarp;
  StagedRows staged;
  int rows_ahead;  // of the row that is prefetched
};

/// A strided axis. A block stages a tile of adjacent rows, which lie side by side like the columns of a
/// table.
struct TiledColumns {
  int lanes;  // a column
  int slots;  // the most elements a lane
  int piece_length;
  int width;                  // a table's columns in one tile
  int tiles_across;           // tiles across a table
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
  int across;          // threads across a strip; the rest of the block goes down it
  int turns;           // positions a thread
  bool aligned_input;  // the packs are adjacent and aligned; otherwise elements move one by one
  bool aligned_output;
  int states_offset;  // in shared memory, after the tile
  int endings_offset;
  int prefetch;  // how many strips ahead, or 0
  Copy copy;
};

/// Pass::sum.
struct Sum {
  static constexpr int kMostThreads = 1024;
  int down;  // threads a row
};

struct RowPlan {
  std::variant<RegisterRows, TiledRows, StagedRows, HeldRows, TiledColumns, SpreadColumns, StagedColumns, Sum>
      strategy;
  Reader reader = Reader::plain;
  int threads = 0;
  int shared_bytes = 0;
  int64_t groups = 0;  // sets of rows that are launched side by side
  int64_t pieces = 1;  // blocks along a row: a cluster, unless the row is split
  bool split = false;  // the row is too long for the chip, and is read twice

  // When split, each piece leaves a state in scratch memory. Launches merge these `kFanIn` to one, and the
  // last leaves each row's ending for the second reading.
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

/// From an operand's lowest byte to its highest. All of it lies in the operand's allocation.
AddressRange address_range(const core::RowProblem& problem, core::Operand operand);

}  // namespace softly::cuda
