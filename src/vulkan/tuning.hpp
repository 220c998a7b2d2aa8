// The numbers that shape the Vulkan dispatches, with the reason for each. None has been measured on a GPU.
#pragma once

#include <cstdint>

namespace softly::vulkan::tuning {

/// Several workgroups of this size share a compute unit, so some load while others reduce.
constexpr int kThreads = 256;

/// The packs of four elements that a lane holds. Each count is a pipeline, so there are few. Four keep 32 or
/// 64 bytes a lane in flight and spread the cost of the shuffles. Eight double what is read only once, but
/// leave too few registers for the options.
constexpr int kFewPacks = 4;
constexpr int kManyPacks = 8;

/// A short row is spread over this many lanes, if it has a pack for each, so that a load fills a memory
/// sector.
constexpr int kLeastRowLanes = 4;

/// Columns lie this many side by side in a workgroup, so that a load of f32 fills a cache line.
constexpr int kLeastColumnsAcross = 32;

/// Each lane of a second reading merges up to this many states itself, which saves a dispatch and a barrier.
constexpr int kMostPartsPerLane = 2;

/// Split rows are done in rounds that need no more scratch memory than this, unless a single row does.
constexpr int64_t kMostScratchBytes = 4 << 20;

}  // namespace softly::vulkan::tuning
