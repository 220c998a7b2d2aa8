// The numbers that shape the Vulkan dispatches, with the reason for each. They were measured on an H200.
#pragma once

#include <cstdint>

namespace softly::vulkan::tuning {

/// Small workgroups wait less at their barriers, and every device has this size. The larger ones are for what
/// they alone can hold.
constexpr int kFewThreads = 128;
constexpr int kManyThreads = 256;
constexpr int kMostThreads = 512;

/// The packs of four elements that a lane holds. Eight spread a thread's fixed cost of some 250 instructions,
/// but leave too few registers for the options, or for the addresses of single elements.
constexpr int kFewPacks = 4;
constexpr int kManyPacks = 8;

/// Without options, a lane holds this many of a long row, and of a 16-bit one that is not whole packs.
constexpr int kMostPacks = 16;

/// A longer 16-bit row is held as it was loaded, in half of the registers, which is worth a second
/// exponential.
constexpr int kLongestWeighedOnce = 8192;

/// A short row is spread over this many lanes, if it has 16 bytes for each, so that a load fills a memory
/// sector. f32 has the time to fill two, and a row that starts inside a sector needs to.
constexpr int least_row_lanes(int element_size, bool is_odd) { return element_size == 2 && !is_odd ? 2 : 4; }

/// Columns lie this many side by side in a workgroup, so that a load of f32 fills a cache line.
constexpr int kLeastColumnsAcross = 32;

/// A split row has pieces for kFewThreads, unless it is so long that its scratch memory counts.
constexpr int64_t kLongestFineSplit = 1 << 26;

/// The states that a lane merges, until a team is a workgroup.
constexpr int kStatesPerLane = 2;

/// Split rows are done in rounds that need no more scratch memory than this, unless a single row does.
constexpr int64_t kMostScratchBytes = 4 << 20;

}  // namespace softly::vulkan::tuning
