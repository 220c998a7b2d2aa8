// A planned call of the CPU's losses, as its kernels get it.
#pragma once

#include "core/losses/problem.hpp"
#include "cpu/rows/plan_groups.hpp"

namespace softly::cpu {

struct LossJob : GroupJob<core::loss::LossProblem> {
  void* smoothing;    // the weights of the classes in label smoothing
  bool weights_vary;  // if not, `smoothing` holds one piece of ones
};

}  // namespace softly::cpu
