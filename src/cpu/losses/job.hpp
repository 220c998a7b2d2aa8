// A planned call of the CPU's losses, as its kernels get it.
#pragma once

#include "core/losses/problem.hpp"
#include "cpu/rows/plan_groups.hpp"

namespace softly::cpu {

struct LossJob : GroupJob<core::loss::LossProblem> {
  void* smoothing;    // the weights of the classes in label smoothing
  bool weights_vary;  // if not, `smoothing` holds one piece of ones
};

/// What a call's ids hold.
struct Census {
  int64_t counted;  // those that are not ignored
  int64_t bad;      // of those, the ones that are out of range
};

struct CensusJob {
  const core::loss::LossProblem& problem;
  Census& census;
};

}  // namespace softly::cpu
