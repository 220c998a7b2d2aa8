// Gives an operation the scale and the sink of the rows in its lanes, where those differ from row to row.
#pragma once

#include "core/row_options.hpp"
#include "cpu/rows/row_numbers.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// A scale that is not finite becomes a sink of NaN, which makes the row NaN whatever it holds or excludes.
template <class W>
[[gnu::noinline]] RowNumbers<W> read_row_numbers(const core::RowProblem& problem, int64_t row) {
  const double scale = core::row_real(problem, core::kScale, row, problem.scale);
  if (!__builtin_isfinite(scale) || !__builtin_isfinite(core::row_real(problem, core::kBiasScale, row, 1))) {
    return row_numbers<W>(problem, 1, kNan<double>);
  }
  return row_numbers<W>(problem, scale, core::row_real(problem, core::kSink, row, problem.sink));
}

// An operation that treats all rows alike passes through these three unchanged, at no cost.

/// `op` with one row in all its lanes.
template <class Op>
SOFTLY_INLINE Op for_row(Op op, const core::RowProblem& problem, int64_t row) {
  if constexpr (Op::kPerRow) op.numbers = splat_each(read_row_numbers<typename Op::W>(problem, row));
  return op;
}

/// `op` with a row in each lane, from `row` on.
template <class Op>
SOFTLY_INLINE Op for_lane_set(Op op, const core::RowProblem& problem, int64_t row) {
  if constexpr (Op::kPerRow) {
    op.numbers = in_lanes(row, problem.rows - row,
                          [&](int64_t each) { return read_row_numbers<typename Op::W>(problem, each); });
  }
  return op;
}

/// The `op` of a lane set, with the row of one lane in all its lanes.
template <class Op>
SOFTLY_INLINE Op for_lane(Op op, int64_t lane) {
  if constexpr (Op::kPerRow) op.numbers = op.numbers.lane(lane);
  return op;
}

}  // namespace softly::cpu::SOFTLY_ISA
