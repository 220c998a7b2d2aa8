// What a pass's options ask of the CPU kernels. The planner and the kernels both go by these answers.
#pragma once

#include "core/problem.hpp"

namespace softly::cpu {

SOFTLY_INLINE bool excludes(const core::RowProblem& problem) {
  return has_spans(problem) || problem.has(core::kWhere);
}

/// Whether a factor is positive, and so far inside f32's range that it needs no splitting.
SOFTLY_INLINE bool is_ordinary(double factor) { return factor >= 0x1p-100 && factor <= 0x1p100; }

/// Whether the operation needs its general form: numbers of its own for each row, and a scale of any size.
SOFTLY_INLINE bool has_row_numbers(const core::RowProblem& problem) {
  return problem.has(core::kScale) || problem.has(core::kBiasScale) || has_sink(problem) ||
         problem.pass == core::Pass::sink_share || __builtin_fabs(problem.scale) > 0x1p100;
}

/// Whether the pass adds up pairs of elements, where the others exponentiate logits.
SOFTLY_INLINE bool reads_pairs(const core::RowProblem& problem) {
  return problem.from_result() || problem.pass == core::Pass::sum;
}

/// What kInput is paired with. A sum without weights pairs it with itself.
SOFTLY_INLINE core::Operand partner(const core::RowProblem& problem) {
  if (problem.from_result()) return core::kUpstream;
  return problem.has(core::kScale) ? core::kScale : core::kInput;
}

/// Whether a gradient takes more than the one multiplication by an ordinary scale that its operation can do.
SOFTLY_INLINE bool finishes_gradient(const core::RowProblem& problem) {
  return problem.is_gradient() && (!problem.from_result() || problem.softcap > 0 ||
                                   problem.has(core::kScale) || !is_ordinary(__builtin_fabs(problem.scale)));
}

}  // namespace softly::cpu
