// What the planners and kernels know of the processor.
#pragma once

namespace softly::cpu {

constexpr int kCacheLine = 64;  // in bytes

/// A planner takes this as an argument, so that tests can plan for any machine.
struct Machine {
  int vector_bytes;
  int threads;
};

}  // namespace softly::cpu
