// The strategy for a call of one plain row of one piece, as an engine's worker makes. Such a call is mostly
// overhead, so it has no pipeline, no scratch memory and no threads.
#pragma once

#include "cpu/rows/pieces.hpp"
#include "cpu/softmax/long_rows.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class Op, class In, class Out>
[[gnu::flatten]] void run_lone_row(const core::RowProblem& problem) {
  using W = typename Op::W;
  const Op op(problem);
  const Lines<In> row{static_cast<In*>(problem.array[core::kInput].data)};
  alignas(kCacheLine) W terms[tuning::kPieceVectors * kLanes<W>];
  const Lines<W> kept{terms};
  const auto state = reduce_piece(op, Along<W>{}, row, problem.length, kept);
  sweep(Along<W>{}, write_results(op, op.ending(state), terms_or_elements<Op>(kept, row),
                                  static_cast<Out*>(problem.array[core::kOutput].data), problem.length));
}

}  // namespace softly::cpu::SOFTLY_ISA
