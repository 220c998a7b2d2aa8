// The tuning of the CPU's sampler. It changes the speed, and never a token. Timings are from one core of an
// Intel Skylake server, on rows of 128,256.
#pragma once

#include "cpu/rows/tuning.hpp"

namespace softly::cpu::tuning::sampling {

/// A row keeps a maximum and a sum for each piece of this many tokens, so that later passes can skip most
/// pieces and a draw scans only one.
constexpr int32_t kPieceLength = 256;

/// Rows are staged, and shared among threads, in tiles of this many tokens. A staged tile stays in L1.
constexpr int32_t kTileLength = 2048;

/// A thread's list of candidates has room for the first number, or under a tight budget for as few as the
/// second. On flat rows a guess leaves 9,000.
constexpr int32_t kMostCandidates = 16384;
constexpr int32_t kFewestCandidates = 4096;

/// Listing up to this many tokens above a cut-off costs less than weighing the row again.
constexpr int32_t kMostListed = 11000;

/// A histogram of keys has at most 2^kBinBits bins, which share L1 with the keys.
constexpr int kBinBits = 10;

/// The pieces' maxima bound a cut-off if it lies among this many of them. On a sorted row every token of
/// those pieces becomes a candidate.
constexpr int32_t kMostMaxima = kMostCandidates / kPieceLength;

/// In longer rows a group of pieces has one maximum in that search, so that there are at most this many.
constexpr int32_t kMostGroups = 512;

/// Up to this length every token is a candidate: guessing would cost more than it saves.
constexpr int32_t kShortRow = 512;

/// A guess from a subsample allows for this many standard deviations on either side, and this many of its
/// tokens more. A miss costs about two more passes.
constexpr double kMarginDeviations = 3;
constexpr double kMarginTokens = 4;

/// A thread that takes a part of a row is woken for each of up to six passes, so it needs this many tokens.
constexpr int32_t kTokensPerPart = 32768;

/// All threads' scratch together stays within the larger of these: a size, with which each of eight threads
/// keeps a staged row of 131,072, and a share of the logits.
constexpr int64_t kScratchBytes = 6 * kMiB;
constexpr int64_t kLogitBytesPerScratchByte = 64;

/// Each refill of a Reader's buffer reads the whole history, so a tight budget gives up threads before
/// buffers get shorter than this.
constexpr int32_t kShortestBuffer = 32768;

/// A buffer that cannot hold its row is this many times as long as the prompt and history, where there is
/// room.
constexpr int64_t kBufferTokensPerId = 8;

}  // namespace softly::cpu::tuning::sampling
