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

}  // namespace softly::cuda::tuning::sampling
