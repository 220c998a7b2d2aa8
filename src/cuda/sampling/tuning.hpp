// The numbers that shape the sampler's launches, with the reason for each. They were measured on an H200.
#pragma once

namespace softly::cuda::tuning::sampling {

/// The tokens of a block. Three such fit a multiprocessor, and one loads while the others compute.
constexpr int kBlockTokens = 16128;

/// A shorter row takes fewer threads, so that each has about this many tokens.
constexpr int kThreadTokens = 16;

/// A small top_k does so little for each token that the warps' fixed cost counts, once they share a
/// multiprocessor.
constexpr int kLightTopK = 64;
constexpr int kLightThreads = 128;

/// A small batch is all latency. It is spread over up to this many blocks, if each still gets
/// kFewestBlockTokens: two for each multiprocessor.
constexpr int kFillingBlocks = 264;
constexpr int kFewestBlockTokens = 4096;

// Streamed rows

/// A batch is spread until each multiprocessor has a block. Two blocks on each pay only in clusters of two,
/// since larger clusters then no longer fit the chip at once.
constexpr int64_t kMultiprocessors = 132;

/// A shorter row is always staged, since a block that streams has a turn of 4,096 tokens.
constexpr int kShortestStreamedRow = 8192;

/// Streaming has a few microseconds more of latency, and a second launch has more still. So it pays from
/// about so many tokens in a batch of plain f32. 16 bits halve that, and so do adjustments, which staging is
/// slow at.
constexpr int64_t kLeastStreamed = 16'000'000;
constexpr int64_t kLeastStreamedToDefer = 24'000'000;
constexpr int64_t kLeastStreamedWithPatches = 4'000'000;

/// From this temperature on, the nucleus of many real rows is wider than a block can rank.
constexpr float kLeastWideTemperature = 1;

/// How far ahead in its part a warp asks the L2 cache for. Twice as far pushes out lines that are yet to be
/// read.
constexpr int kPrefetchedBytes = 4096;

/// About 190 tokens of a random row lie above the maximum that so many groups reach, which a block can rank.
constexpr int kPeakGroups = 96;

}  // namespace softly::cuda::tuning::sampling
