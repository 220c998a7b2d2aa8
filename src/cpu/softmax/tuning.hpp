// The tuning of softmax's CPU strategies. It changes the speed, and never a result. Timings are from the
// processors that rows/tuning.hpp names.
#pragma once

#include <softly/detail/host_device.hpp>

#include "cpu/rows/tuning.hpp"

namespace softly::cpu::tuning::softmax {

/// The exponentials to work on at once. Each is a long chain of dependent steps, and a core looks too few
/// instructions ahead to overlap many chains by itself. Narrower vectors come with too few registers for 8.
SOFTLY_INLINE constexpr int chains(int vector_bytes) { return vector_bytes == 64 ? 8 : 4; }

/// Takes the place of kShortRowVectors for a streamed output, where the fused loop of long rows also keeps
/// the memory busy all the time.
constexpr int64_t kShortStreamedRowVectors = 7;

/// Short rows that one loop runs along. With 8, their maxima, sums and addresses outnumber the registers.
constexpr int kBatchRows = 4;

/// A group of short rows holds at most this much, so that it, its terms, its results and the next group share
/// L1.
constexpr int64_t kGroupBytes = 4 * kKiB;

/// Options have a cost for each group, which twice as many rows repay: by 12% for a bias on rows of 128.
constexpr int64_t kGroupBytesWithOptions = 8 * kKiB;

/// A gradient from a result goes row by row from this many vectors on, where one row's fold no longer shows.
/// On Zen 5, rows of 64 to 256 then take three quarters of the time. Up to here, a row of whole vectors has a
/// kernel for its length, which takes two thirds.
constexpr int64_t kRowByRowVectors = 4;

/// Up to this many lines, a gradient's columns are summed and written in one pass, in 0.6 of the time. From 8
/// on that loses, as the three arrays' lines compete for a set of the cache.
constexpr int64_t kLinesInOnePass = 4;

/// Without masks, a partial vector at the end of such a row costs about as much as staging this many saves.
constexpr int64_t kUnmaskedRowVectors = 20;

/// Long rows, and columns, are used where they lie up to this size of result. Beyond it, they need the other
/// strategies' prefetching.
constexpr int64_t kPlainGradientBytes = 4 * kMiB;

/// From this size on, a row's weights are kept in the output: a further array this big would crowd L2.
constexpr int64_t kTermsInOutputBytes = 64 * kKiB;

/// A tile of columns has lines this long if it then fits in kTileBytes. Memory is slow in shorter ranges.
constexpr int64_t kTileLineBytes = 1 * kKiB;

/// A short axis gets longer lines, up to a page, while its tile stays this small and so within L2. A line
/// that is not aligned stalls at both ends: on [16, 21, 255, 257], lines of a page take 0.6 of the time.
constexpr int64_t kNearTileBytes = 256 * kKiB;
constexpr int64_t kLongestTileLineBytes = 4 * kKiB;

/// Columns whose tile would need lines shorter than this are read twice instead, in wide tiles.
constexpr int64_t kShortestTileLineBytes = 512;

/// Even a tile that spills from L2 beats reading memory twice: by 15% on [4096, 4096]. Once it does, long
/// lines are what counts: on [3000, 5000], those of 1 KiB take 0.8 of the time of those of 512 bytes.
constexpr int64_t kTileBytes = 3 * kMiB;

/// 4K aliasing: a non-temporal store stalls a loop whose loads lie this near it within a page, as those of
/// two large arrays often do; on Zen 2, to half its speed. The stores then get a head start. The gradients
/// that start from a result hardly stall, and would lose up to a fifth by it.
constexpr int64_t kAliasBytes = 256;
constexpr int64_t kHeadStartBytes = 3 * kAliasBytes;

/// Split strategies divide the work into at least this many tasks a thread, so that unequal ones even out.
constexpr int64_t kTasksPerThread = 8;

}  // namespace softly::cpu::tuning::softmax
