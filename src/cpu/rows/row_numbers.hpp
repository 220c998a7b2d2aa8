// The numbers that an operation needs besides the logits, and how it gets those of the rows in its lanes.
#pragma once

#include <softly/detail/scale.hpp>

#include "core/problem.hpp"
#include "cpu/rows/factor.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// The parts of a detail::Scale, with kRate = shrink * slope2, and the sink.
enum RowNumber : uint8_t { kShrink, kBoost, kSlope, kRate, kSinkLogit, kRowNumberCount };

template <class W>
using RowNumbers = Scalars<W, kRowNumberCount>;

template <class W>
SOFTLY_INLINE RowNumbers<W> row_numbers(const core::RowProblem& problem, double scale, double sink) {
  const auto split = detail::split_scale<W>(rounds_logits(problem) ? 1 : scale);
  return {split.shrink, split.boost, split.slope, split.shrink * split.slope2, saturated<W>(sink)};
}

}  // namespace softly::cpu::SOFTLY_ISA
