// The tuning that the CPU's families share. Timings are from AMD's Zen 2 to Zen 4 and an Intel Skylake
// server, which have 32 KiB of L1 and up to 1 MiB of L2 a core.
#pragma once

#include <cstdint>

namespace softly::cpu::tuning {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;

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

/// How far ahead a long row is prefetched: memory's latency times one core's bandwidth, about 100 ns at 20
/// GB/s.
constexpr int64_t kPrefetchBytes = 2 * kKiB;

/// A tile prefetches this many lines further: each is a miss in the TLB too, and no hardware prefetcher
/// follows them.
constexpr int64_t kPrefetchLines = 4;

/// A larger output would push itself and its input out of the last cache before anyone read it. So it is
/// streamed: non-temporal stores bypass the cache, which saves reading each line before writing it.
constexpr int64_t kStreamBytes = 16 * kMiB;

/// A shorter range of addresses is not streamed: its two ends need ordinary stores, which stall the others.
constexpr int64_t kShortestStreamBytes = 512;

/// Waking a thread and waiting for it costs a few microseconds, as do this many elements.
constexpr int64_t kElementsPerThread = 16384;

/// All threads' scratch together stays within the larger of these: a size, and a share of the result.
constexpr int64_t kScratchBytes = 4 * kMiB;
constexpr int64_t kResultBytesPerScratchByte = 64;

// The groups of losses and divergences

/// The most rows in a group, whose numbers are worked on as vectors. In f32, a tile of that many columns has
/// lines of 512 bytes, the shortest that softmax's tiles have.
constexpr int64_t kGroupRows = 128;

/// From one line of a tile of columns to the next. A power of two would put a column in a few cache sets.
constexpr int64_t kColumnPitch = kGroupRows + 16;

/// A group of several rows holds at most this much, so that its gradient finds it in L2.
constexpr int64_t kGroupBytes = 64 * kKiB;

/// A tile of several rows holds at most this much, so that it and its gradient share L1.
constexpr int64_t kGroupTileBytes = 8 * kKiB;

/// Ignored rows cost next to nothing and lie together, so the threads are scheduled dynamically: each claims
/// its groups in about this many turns.
constexpr int64_t kClaimsPerThread = 16;

}  // namespace softly::cpu::tuning
