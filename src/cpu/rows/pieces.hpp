// Reduces a piece, a contiguous range of a row that is short enough to stay in L1, to its mergeable state.
#pragma once

#include "cpu/rows/passes.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// Along a row the lanes are folded, so that each holds the maximum. Down columns each lane is its own row.
template <class Op, class Step, class Source>
SOFTLY_INLINE typename Op::V piece_max(Step step, const Source& source, int64_t end) {
  const auto max = find_max<Op>(step, source, end);
  return std::is_same_v<Step, Down> ? max : fold(max, Larger{});
}

/// Finds the maximum, then sums the terms. `beside` are further passes to run in the second loop.
template <class Op, class Step, class Source, class Kept, class... Passes>
SOFTLY_INLINE typename Op::State reduce_piece(const Op& op, Step step, const Source& source, int64_t end,
                                              const Kept& kept, Passes&&... beside) {
  auto sum = sum_of_terms(op, step, source, end, piece_max<Op>(step, source, end), kept);
  sweep(step, sum, beside...);
  return {sum.max, std::is_same_v<Step, Down> ? sum.sums : sum.sums.total()};
}

}  // namespace softly::cpu::SOFTLY_ISA
