// A strided axis that a cache can hold. A tile of adjacent columns is staged whole, in long runs, and each
// strip of it is worked on in place with a column in each lane, so nothing is ever folded or transposed.
#pragma once

#include "cpu/kernels/access.hpp"
#include "cpu/kernels/cascade.hpp"
#include "cpu/kernels/pieces.hpp"
#include "cpu/kernels/row_numbers.hpp"
#include "cpu/kernels/totals.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class Op, class Reader, class Writer>
[[gnu::flatten]] void columns(const Job& job, const Share& share) {
  using W = typename Op::W;

  const Op any_row(job.problem);
  const Reader reader(job, share.thread);
  const Writer writer(job, share.thread);
  const Cascade<Op> cascade{region<typename Op::Summary>(job, share.thread, kSummaries)};
  Vec<W>* const piece_maxima = region<Vec<W>>(job, share.thread, kMaxima);
  const Down down{job.plan.pitch};
  const int64_t pieces = job.plan.pieces;

  for (int64_t group = share.first; group < share.end; ++group) {
    const Block block = whole_group(job, group);
    const auto tile = reader.read(block);

    // Calls visit(piece, its elements, their end) down one strip.
    const auto for_each_piece = [&](int64_t strip, auto visit) {
      for (int64_t piece = 0; piece < pieces; ++piece) {
        const Block part = piece_of(job, block, piece);
        visit(piece, tile.at(part.first, strip * kLanes<W>), part.count * down.size);
      }
    };

    const auto op_for = [&](int64_t strip) {
      return for_strip(any_row, job.problem, block.row + strip * kLanes<W>);
    };

    const auto summarize = [&](const Op& op, int64_t strip) {
      // A small tile's successor can arrive during the arithmetic.
      const int64_t ahead = block.row + block.rows + strip * kLanes<W>;
      if (block.count <= tuning::kLongestPrefetchedColumn && ahead < job.problem.rows)
        reader.expect_column(ahead);
      for_each_piece(strip, [&](int64_t piece, auto source, int64_t end) {
        const auto summary = summarize_piece(op, down, source, end, source);
        if constexpr (Op::kKeepsTerms) piece_maxima[piece] = summary.max;
        cascade.add(op, piece, summary);
      });
      return cascade.total(op, pieces);
    };

    if constexpr (Op::kReduces) {
      writer.write_per_row(block, [&](int64_t strip) {
        const Op op = op_for(strip);
        return op.result(summarize(op, strip));
      });
    } else {
      for (int64_t strip = 0; strip * kLanes<W> < block.rows; ++strip) {
        const Op op = op_for(strip);
        const auto summary = summarize(op, strip);
        record_totals<Op>(job.problem, block.row + strip * kLanes<W>, block.rows - strip * kLanes<W>,
                          summary);
        const auto ending = op.ending(summary);
        for_each_piece(strip, [&](int64_t piece, auto source, int64_t end) {
          auto write = write_results(op, ending, source, source.data, end);
          if constexpr (Op::kKeepsTerms) {
            if (pieces > 1) write.source.ending = op.rebase(ending, summary.max, piece_maxima[piece]);
          }
          sweep(down, write);
        });
      }
      writer.write(block, tile);
    }
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
