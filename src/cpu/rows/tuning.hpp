// The numbers that the CPU planner and kernels go by. Timings are from AMD's Zen 2 to Zen 4 and an Intel
// Skylake server, which have 32 KiB of L1 and up to 1 MiB of L2 a core.
#pragma once

#include <softly/detail/host_device.hpp>

#include <cstdint>

namespace softly::cpu::tuning {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int kCacheLine = 64;

// These three decide the order of additions: changing one changes results' last bits.

/// Vectors in a piece. They are added four at a time, which makes a serial sum of 32 terms: the most that the
/// error bound allows. A piece is then at most 8 KiB, so its second read comes from L1.
constexpr int64_t kPieceVectors = 128;

/// With fewer adjacent columns than this, gathering each row beats leaving most lanes idle.
constexpr int64_t kFewestColumns = 4;

/// Up to this many vectors a row, sharing the folds and the division among rows saves more than running the
/// three passes in one loop does. They are added one by one.
constexpr int64_t kShortRowVectors = 20;

// The rest change only the speed.

/// The exponentials to work on at once. Each is a long chain of dependent steps, and a core looks too few
/// instructions ahead to overlap many chains by itself. Narrower vectors come with too few registers for 8.
SOFTLY_INLINE constexpr int chains(int vector_bytes) { return vector_bytes == 64 ? 8 : 4; }

/// kShortRowVectors for a streamed output, where that one loop also keeps the memory busy all the time.
constexpr int64_t kShortStreamedRowVectors = 7;

/// Short rows that one loop runs along. With 8, their maxima, sums and addresses outnumber the registers.
constexpr int kBatchRows = 4;

/// A group of short rows holds at most this much, so that it, its terms, its results and the next group share
/// L1.
constexpr int64_t kGroupBytes = 4 * kKiB;

/// A row's terms are kept in the output from this size on: a further array this big would crowd L2.
constexpr int64_t kTermsInOutputBytes = 64 * kKiB;

/// How far ahead a long row is prefetched: memory's latency times one core's bandwidth, about 100 ns at 20
/// GB/s.
constexpr int64_t kPrefetchBytes = 2 * kKiB;

/// A tile looks this many lines further: each is a miss in the TLB too, and no hardware prefetcher follows
/// them.
constexpr int64_t kPrefetchLines = 4;

/// A tile's lines are this long where the tile then still fits in kTileBytes. Memory is slow in shorter runs.
constexpr int64_t kTileLineBytes = 1 * kKiB;

/// A short axis gets longer lines, up to a page, while its tile stays this small and so within L2. A line
/// that is not aligned stalls at both ends: on [16, 21, 255, 257], lines of a page take 0.6 of the time.
constexpr int64_t kNearTileBytes = 256 * kKiB;
constexpr int64_t kLongestTileLineBytes = 4 * kKiB;

/// Columns whose tile would need lines shorter than this are read twice instead, in wide tiles.
constexpr int64_t kShortestTileLineBytes = 512;

/// Even a tile that spills from L2 beats reading memory twice: by 15% on [4096, 4096].
constexpr int64_t kTileBytes = 2 * kMiB;

/// A larger output would push itself and its input out of the last cache before anyone read it, so it
/// bypasses the cache, which saves reading each line before writing it.
constexpr int64_t kStreamBytes = 16 * kMiB;

/// A shorter run does not bypass the cache: its two ends need ordinary stores, which stall the others.
constexpr int64_t kShortestStreamBytes = 512;

/// A streamed store stalls a loop whose loads lie this near it within a page, as those of two large arrays
/// often do: on Zen 2, to half its speed. The stores then get a head start. The gradients that start from
/// a result hardly stall, and would lose up to a fifth by it.
constexpr int64_t kAliasBytes = 256;
constexpr int64_t kHeadStartBytes = 3 * kAliasBytes;

/// Waking a thread and waiting for it costs a few microseconds, as do this many elements.
constexpr int64_t kElementsPerThread = 16384;

/// Split strategies cut the work into at least this many tasks a thread, so that unequal ones even out.
constexpr int64_t kTasksPerThread = 8;

/// All threads' scratch together stays within the larger of these: a size, and a share of the result.
constexpr int64_t kScratchBytes = 4 * kMiB;
constexpr int64_t kResultBytesPerScratchByte = 64;

}  // namespace softly::cpu::tuning
