// What a pass's options ask of the CPU kernels. The planner and the kernels both go by these answers.
#pragma once

#include "core/problem.hpp"

namespace softly::cpu {

SOFTLY_INLINE bool excludes(const core::RowProblem& problem) {
  return has_spans(problem) || problem.has(core::kWhere);
}

/// Whether a factor is positive, and so far inside f32's range that it needs no splitting.
SOFTLY_INLINE bool is_ordinary(double factor) { return factor >= 0x1p-100 && factor <= 0x1p100; }

/// Whether a gradient takes more than the one multiplication by an ordinary scale that its operation can do.
SOFTLY_INLINE bool finishes_gradient(const core::RowProblem& problem) {
  return problem.is_gradient() && (!problem.from_result() || problem.softcap > 0 ||
                                   problem.has(core::kScale) || !is_ordinary(__builtin_fabs(problem.scale)));
}

}  // namespace softly::cpu
