// The numbers that shape the CUDA launches, with the reason for each. They were measured on an H200.
#pragma once

#include <cstdint>

#include "cuda/rows/plan.hpp"

namespace softly::cuda::tuning {

/// The threads in a block, unless a row has to fit the registers of a block or a cluster.
constexpr int kMostThreads = 256;
constexpr int kMostHoldingThreads = 512;

/// The most shared memory that a block asks for. With fewer than two blocks on a multiprocessor, nothing
/// loads while the other computes, and reading a row twice is as quick.
constexpr int most_shared_bytes(const Limits& limits) { return limits.shared_bytes / 2 - 512; }

// Short rows

/// The most values that a lane holds; f64 takes twice the registers.
constexpr int most_slots(int element_size) { return element_size == 8 ? 16 : 32; }

/// A short row fits the registers of a warp.
constexpr int longest_short_row(int element_size) { return kWarp * most_slots(element_size); }

struct LaneLayout {
  int lanes;
  int slots;
};

/// The layout for a row of so many `packs`. Two packs a lane keep enough loads in flight, and 16-bit rows
/// take four to spread the cost of the shuffles. Options and losses cost each lane so much that they take
/// fewer lanes. Two lanes at least make a store fill a sector, which matters most in rows of a power of two
/// bytes.
constexpr LaneLayout register_layout(int packs, int element_size, Reader reader) {
  int capacity = 1;
  while (capacity < packs) capacity *= 2;
  const bool plain = reader == Reader::plain;
  const int wanted = capacity / (element_size == 2 ? 4 : plain ? 2 : capacity <= 16 ? 4 : 8);
  const int lanes = packs <= (plain ? 1 : 3) ? 1 : wanted < 2 ? 2 : wanted > kWarp ? kWarp : wanted;
  return {lanes, capacity / lanes * 16 / element_size};
}

/// The layout that holds `capacity` elements, a power of two. Few lanes a row mean few shuffles.
constexpr LaneLayout tiled_layout(int capacity, int element_size) {
  const int slots = capacity < most_slots(element_size) ? capacity : most_slots(element_size);
  return {capacity / slots, slots};
}

/// Plain register rows lose to the tiled rows when a row fills less than this of its layout, unless the tile
/// would have bank conflicts of more than kBearableConflicts ways.
constexpr double kLeastRegisterFill = 0.7;
constexpr int kBearableConflicts = 2;

/// Small blocks free their shared memory sooner. With one pack a lane, twice as many make up for it.
constexpr int kShortRowThreads = 64;

/// The tile of a warp in the tiled rows: enough elements to hide its fixed cost of some 400 instructions.
/// The shortest 16-bit rows take so long that more would leave the last warps a long tail.
constexpr int warp_bytes(int element_size, int64_t length) {
  return element_size == 4 ? 6 << 10 : element_size == 2 && length <= 12 ? 4 << 10 : 8 << 10;
}
constexpr int kGradientWarpBytes = 10 << 10;

/// With options or a loss, a warp stages so much of the input, so much in all, and so many rows. A loss's
/// shortest rows take so long that more would leave the last warps a long tail.
constexpr int input_bytes_with_options(bool is_loss, int row_bytes) {
  return is_loss && row_bytes < 192 ? 5 << 10 : 8 << 10;
}
constexpr int kMostBytesWithOptions = 15 << 10;
constexpr int kMostRowsWithOptions = 8 * kWarp;

/// A warp takes whole tables if they fit its tile, and if threads across one would split many sectors.
constexpr bool tiles_tables(int64_t length, int64_t inner_bytes) {
  return inner_bytes <= 128 && length * inner_bytes <= 8 << 10;
}

// Long rows

/// The elements in a warp's part of a row. Only plain f32 can bear a warp's fixed cost every 4 KB.
constexpr int part_length(int element_size, bool options) {
  return element_size == 2 ? 4096 : element_size == 4 && options ? 2048 : 1024;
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

/// A cluster's blocks wait for each other. From so many bytes in a stream, that costs more than a launch.
constexpr int64_t kLeastUnclusteredBytes = 64 << 20;

/// The warps of a block in a cluster of register rows, and the most before a row is split.
constexpr int kRegisterParts = 4;
constexpr int kMostRegisterParts = 12;

/// How far ahead register rows with a bias prefetch x. Less arrives too late, and more pushes the bias out of
/// the L2 cache.
constexpr int kPrefetchBytes = 4 << 20;
constexpr int kLeastPrefetchedBytes = 256;  // in a row

// Staged columns

/// With a narrower inner extent, tiles straddle too many tables or sectors. Options and losses cost too much
/// for each column, unless it is longer than one thread's registers hold.
constexpr bool stages_columns(int element_size, int64_t length, int64_t inner, Reader reader) {
  const int64_t bytes = inner * element_size;
  const bool is_wide = (bytes % 32 == 0 && bytes >= 64) ||
                       (bytes % 16 == 0 && (bytes >= 256 || (inner >= 24 && !tiles_tables(length, bytes))));
  return is_wide && (reader == Reader::plain || length > most_slots(element_size));
}

/// Packs gain most in 16 bits. Wider elements do better in registers if they have options, or are a
/// gradient's that would take a cluster.
constexpr bool stages_softmax_columns(int element_size, int64_t length, Reader reader, int streams) {
  return element_size == 2 || (reader == Reader::plain && (streams == 1 || length <= 256));
}

/// A thread's positions: enough to hide the merges, and 64 KB for the largest block.
constexpr int kColumnTurns = 16;

/// Packs across a tile. 128 bytes are the least that memory serves well. A 16-bit pack holds so many columns
/// that a wider tile's merges cost more than it gains, and half the width is better than a cluster of two.
/// The merges of options and losses cost more still.
constexpr int packs_across(int element_size, int64_t length, Reader reader) {
  if (reader != Reader::plain && length > 256 && length <= 2048) return 4;
  if (element_size == 2) return length > 512 && length <= 1024 ? 4 : 8;
  return length <= 256 ? 16 : 8;
}

/// A tall tile has few blocks to share a multiprocessor with, so it asks the L2 cache for the tile that is
/// about this many blocks ahead.
constexpr int kPrefetchBlocks = 96;
constexpr int longest_unprefetched(int element_size) { return element_size == 2 ? 512 : 1024; }

// Register columns

/// Blocks are small, since a thread's registers leave room for few. But one block that has a whole column is
/// better than a cluster.
constexpr int kColumnThreads = 128;

/// The threads across a block that has a piece of a tall column. Rows that are not whole sectors share them
/// with their neighbours, so there wide blocks waste less. A loss's large states cost more to merge, so it
/// takes narrow blocks and few pieces. A column too tall for a cluster narrows them further, down to a
/// sector.
constexpr int threads_across(int element_size, int64_t inner, bool is_loss) {
  return is_loss ? 16 : element_size > 2 && inner * element_size % 32 != 0 ? 64 : 32;
}
constexpr int kSectorBytes = 32;

// Sums

/// A sum takes one more thread for each this many terms, which hides the thread's fixed cost.
constexpr int kTermsPerThread = 64;

/// Enough sums to fill the chip with 32 to a block.
constexpr int kPlentyOfSums = 8192;

}  // namespace softly::cuda::tuning
