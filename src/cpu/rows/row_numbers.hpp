// A row's scale and sink, in the form in which the operations use them.
#pragma once

#include <softly/detail/scale.hpp>

#include "core/problem.hpp"
#include "cpu/rows/factor.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// The factors of a detail::Scale, and the sink. kRate is shrink * slope2, so that in the terms of Scale an
/// element u has the weight 2^((u - max) * boost * rate).
enum RowNumber : uint8_t { kShrink, kBoost, kSlope, kRate, kSinkLogit, kRowNumberCount };

template <class W>
using RowNumbers = Scalars<W, kRowNumberCount>;

/// Where the logits are rounded, they have been scaled already.
template <class W>
SOFTLY_INLINE RowNumbers<W> row_numbers(const core::RowProblem& problem, double scale, double sink) {
  const auto split = detail::split_scale<W>(rounds_logits(problem) ? 1 : scale);
  return {split.shrink, split.boost, split.slope, split.shrink * split.slope2, saturated<W>(sink)};
}

}  // namespace softly::cpu::SOFTLY_ISA
