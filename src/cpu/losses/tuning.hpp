// The tuning of the CPU's losses. It changes the speed, and never a result.
#pragma once

#include "cpu/rows/tuning.hpp"

namespace softly::cpu::tuning::losses {

/// The most rows in a group, whose numbers are worked on as vectors. In f32, a tile of that many columns has
/// lines of 512 bytes, the shortest that softmax's tiles have.
constexpr int64_t kGroupRows = 128;

/// From one line of a tile of columns to the next. A power of two would put a column in a few cache sets.
constexpr int64_t kColumnPitch = kGroupRows + 16;

/// A group of several rows holds at most this much, so that its gradient finds it in L2.
constexpr int64_t kGroupBytes = 64 * kKiB;

/// A tile of several rows holds at most this much, so that it and its gradient share L1.
constexpr int64_t kTileBytes = 8 * kKiB;

/// Ignored rows cost next to nothing and lie together, so the threads are scheduled dynamically: each claims
/// its groups in about this many turns.
constexpr int64_t kClaimsPerThread = 16;

}  // namespace softly::cpu::tuning::losses
