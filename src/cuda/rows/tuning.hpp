// The numbers that shape the CUDA launches, with the reason for each. They were measured on an H200.
#pragma once

#include <cstdint>

#include "cuda/rows/plan.hpp"

namespace softly::cuda::tuning {

/// The most threads in a block of the rows' and columns' kernels.
constexpr int kMostThreads = 256;

/// The most shared memory that a block asks for. With fewer than two blocks on a multiprocessor, nothing
/// loads while the other computes, and reading a row twice is as quick.
constexpr int most_shared_bytes(const Limits& limits) { return limits.shared_bytes / 2 - 512; }

// Short rows

/// The most values that a lane holds; f64 takes twice the registers.
constexpr int most_slots(int element_size) { return element_size == 8 ? 16 : 32; }

/// A short row fits the registers of a warp.
constexpr int longest_short_row(int element_size) { return kWarp * most_slots(element_size); }

/// The layout that holds `capacity` packs, a power of two. Two packs a lane keep enough loads in flight, and
/// 16-bit rows take four to spread the cost of the shuffles. Two lanes at least make a store fill a sector.
constexpr RegisterRows register_layout(int capacity, int element_size) {
  const int wanted = capacity / (element_size == 2 ? 4 : 2);
  const int lanes = capacity == 1 ? 1 : wanted < 2 ? 2 : wanted > kWarp ? kWarp : wanted;
  return {lanes, capacity / lanes};
}

struct LaneLayout {
  int lanes;
  int slots;
};

/// The layout that holds `capacity` elements, a power of two. Few lanes a row mean few shuffles.
constexpr LaneLayout tiled_layout(int capacity, int element_size) {
  const int slots = capacity < most_slots(element_size) ? capacity : most_slots(element_size);
  return {capacity / slots, slots};
}

/// The register rows lose to the tiled rows when a row fills less than this of its layout, unless the tile
/// would have bank conflicts of more than kBearableConflicts ways.
constexpr double kLeastRegisterFill = 0.7;
constexpr int kBearableConflicts = 2;

/// Small blocks free their shared memory sooner. With one pack a lane, twice as many make up for it.
constexpr int kShortRowThreads = 64;

/// The tile of a warp in the tiled rows: enough elements to hide its fixed cost of some 400 instructions.
constexpr int warp_bytes(int element_size) { return element_size == 4 ? 6 << 10 : 8 << 10; }
constexpr int kGradientWarpBytes = 10 << 10;

// Long rows

/// The elements in a warp's part of a row. Only plain f32 can bear a warp's fixed cost every 4 KB.
constexpr int part_length(int element_size, bool general) {
  return element_size == 2 ? 4096 : element_size == 4 && general ? 2048 : 1024;
}

/// No part takes more shared memory than this, or too few warps would fit a multiprocessor.
constexpr int kLargestPartBytes = 12 << 10;

/// A block's piece of a row: six or so resident blocks hide each other's phases.
constexpr int kPieceBytes = 32 << 10;

/// The warps of a block in a cluster. They are few, since each one's state goes to every block.
constexpr int kClusterParts = 4;

/// Beyond this a piece takes twice the warps. That also keeps a lane's running sums under 32 terms, which the
/// error bound needs.
constexpr int kLongPieceBytes = 48 << 10;

/// How far ahead held rows prefetch x. Less arrives too late, and more pushes a bias out of the L2 cache.
constexpr int kHeldPrefetchBytes = 4 << 20;

/// The general kernels give a short row this many lanes, since a whole warp's fixed cost would outweigh its
/// work. A row may be twice as long if it takes only 2 bytes an element in shared memory.
constexpr int kSmallTeam = 4;
constexpr int longest_small_team_row(int staged_size) { return staged_size == 2 ? 512 : 256; }

// Staged columns

/// With a narrower inner extent, tiles straddle too many tables or sectors, and it is better to copy whole
/// tables flat.
constexpr bool stages_columns(int64_t inner_bytes) {
  return (inner_bytes % 32 == 0 && inner_bytes >= 64) || (inner_bytes % 16 == 0 && inner_bytes >= 256);
}

/// A thread's positions: enough to hide the merges, and 64 KB for the largest block.
constexpr int kColumnTurns = 16;

/// Packs across a tile. 128 bytes are the least that memory serves well. A 16-bit pack holds so many columns
/// that a wider tile's merges cost more than it gains, and half the width is better than a cluster of two.
constexpr int packs_across(int element_size, int64_t length) {
  if (element_size == 2) return length > 512 && length <= 1024 ? 4 : 8;
  return length <= 256 ? 16 : 8;
}

/// A tall tile has few blocks to share a multiprocessor with, so it asks the L2 cache for the tile that is
/// about this many blocks ahead.
constexpr int kPrefetchBlocks = 96;
constexpr int longest_unprefetched(int element_size) { return element_size == 2 ? 512 : 1024; }

// Tiled columns

/// A lane holds a multiple of kColumnSlotStep elements, up to kColumnSlots; each size is a kernel.
constexpr int kColumnSlots = 32;
constexpr int kColumnSlotStep = 4;
constexpr int kLongestTiledColumn = kWarp * kColumnSlots;

/// The pieces of a split table. A wide one wants wide tiles; a narrow one needs length to fill a block. None
/// is so short that its state takes 2% of its size in scratch memory.
constexpr int split_length(int element_size, int64_t inner) {
  return element_size == 2 || inner * element_size <= 256 ? 256 : 128;
}

/// A tile's size, unless that would make it narrower than kNarrowRangeBytes. A range's ends share sectors
/// with its neighbours', and narrow ranges are mostly ends.
constexpr int kTileBytes = 20 << 10;
constexpr int kNarrowRangeBytes = 512;
constexpr int kLargestTileBytes = 64 << 10;

/// The columns that a team takes one after another, to hide the warp's fixed cost.
constexpr int columns_per_team(int element_size, int length) {
  return length <= 4 ? 16 : element_size == 2 ? 4 : 2;
}

/// The threads that move a range: a cache line's worth if it has one, so that few of their stores split a
/// sector.
constexpr int range_movers(int element_size, int range_bytes) {
  return range_bytes <= 64 ? 4 : element_size == 2 || range_bytes < 256 ? 8 : range_bytes < 1024 ? 16 : 32;
}

/// The TMA pays only for ranges of this many bytes, since each takes a thread a dozen instructions to start.
constexpr int kShortestBulkRange = 2048;

/// The first reading of a flat table is mostly arithmetic, so it asks the L2 cache for this far ahead.
constexpr int kPrefetchBytes = 8 << 20;

/// Up to this many columns get a block each, about two for every multiprocessor.
constexpr int kMostSpreadColumns = 256;
constexpr int kSpreadSlots = kLongestTiledColumn / kMostThreads;

// Sums

/// A sum takes one more thread for each this many terms, which hides the thread's fixed cost.
constexpr int kTermsPerThread = 64;

/// Enough sums to fill the chip with 32 to a block.
constexpr int kPlentyOfSums = 8192;

}  // namespace softly::cuda::tuning
