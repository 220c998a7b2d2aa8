// One piece taken by itself, in either direction: along a row, or down a strip of adjacent columns.
#pragma once

#include "cpu/rows/passes.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// Along a row, the lanes are joined and each then holds the row's value. Down a strip each is a row already.
template <class Op, class Step, class Source>
SOFTLY_INLINE typename Op::V piece_max(Step step, const Source& source, int64_t end) {
  const auto max = find_max<Op>(step, source, end);
  return std::is_same_v<Step, Down> ? max : fold(max, Larger{});
}

/// Runs the first two passes. `beside` are further passes to run in the second's loop.
template <class Op, class Step, class Source, class Kept, class... Passes>
SOFTLY_INLINE typename Op::State reduce_piece(const Op& op, Step step, const Source& source, int64_t end,
                                              const Kept& kept, Passes&&... beside) {
  auto sum = sum_of_terms(op, step, source, end, piece_max<Op>(step, source, end), kept);
  sweep(step, sum, beside...);
  return {sum.max, std::is_same_v<Step, Down> ? sum.sums : sum.sums.total()};
}

/// The last pass of a piece whose terms were not kept. They are formed again, against the piece's own maximum
/// as before, so that the results have the bits that kept terms give.
template <class Op, class Step, class Source, class Out>
SOFTLY_INLINE auto write_recomputed(const Op& op, const typename Op::State& row,
                                    const typename Op::Ending& ending, Step step, const Source& source,
                                    Out* to, int64_t end) {
  if constexpr (Op::kKeepsTerms) {
    const auto max = piece_max<Op>(step, source, end);
    return write_results(op, op.rebase(ending, row.max, max), RecomputedTerms<Op, Source>{op, source, max},
                         to, end);
  } else {
    return write_results(op, ending, source, to, end);
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
