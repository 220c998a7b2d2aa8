// Questions about a pass's options, which the CPU's planners and kernels must answer alike.
#pragma once

#include "core/problem.hpp"

namespace softly::cpu {

/// Whether a span or `where` may leave some elements out.
SOFTLY_INLINE bool excludes(const core::RowProblem& problem) {
  return has_spans(problem) || problem.has(core::kWhere);
}

/// Whether a factor is positive, and so far inside f32's range that one f32 can stand for it.
SOFTLY_INLINE bool is_ordinary(double factor) { return factor >= 0x1p-100 && factor <= 0x1p100; }

/// Whether a gradient needs a further step after its operation, which can only multiply by one ordinary
/// scale. That step applies logsumexp's upstream gradient, softcap's slope and any other scale.
SOFTLY_INLINE bool finishes_gradient(const core::RowProblem& problem) {
  return problem.is_gradient() && (!problem.from_result() || problem.softcap > 0 ||
                                   problem.has(core::kScale) || !is_ordinary(__builtin_fabs(problem.scale)));
}

}  // namespace softly::cpu
