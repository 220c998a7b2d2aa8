// The numbers that shape the Vulkan dispatches, with the reason for each. They were measured on an H200.
#pragma once

#include <cstdint>

namespace softly::vulkan::tuning {

/// Small workgroups wait less at their barriers, and every device has this size. The larger is for what it
/// alone can hold.
constexpr int kFewThreads = 128;
constexpr int kManyThreads = 256;

/// The packs of four elements that a lane holds. Eight spread a thread's fixed cost of some 250 instructions,
/// but leave too few registers for the options, or for the addresses of single elements.
constexpr int kFewPacks = 4;
constexpr int kManyPacks = 8;

/// A short row is spread over this many lanes, if it has 16 bytes for each, so that a load fills a memory
/// sector. f32 has the time to fill two.
constexpr int least_row_lanes(int element_size) { return element_size == 2 ? 2 : 4; }

/// Columns lie this many side by side in a workgroup, so that a load of f32 fills a cache line.
constexpr int kLeastColumnsAcross = 32;

/// A split row has pieces for kFewThreads, unless it is so long that its scratch memory counts.
constexpr int64_t kLongestFineSplit = 1 << 26;

/// The states that a lane merges, until a team is a workgroup.
constexpr int kStatesPerLane = 2;

/// Split rows are done in rounds that need no more scratch memory than this, unless a single row does.
constexpr int64_t kMostScratchBytes = 4 << 20;

}  // namespace softly::vulkan::tuning
