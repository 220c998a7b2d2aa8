// A strided axis that a cache can hold. A tile of adjacent columns is staged piece by piece, in long runs,
// and each strip of it is worked on in place with a column in each lane, so nothing is ever folded or
// transposed.
#pragma once

#include "cpu/rows/cascade.hpp"
#include "cpu/rows/pieces.hpp"
#include "cpu/rows/row_numbers.hpp"
#include "cpu/rows/totals.hpp"
#include "cpu/softmax/access.hpp"
#include "cpu/softmax/lookahead.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class Op, class Reader, class Writer>
class Columns {
 public:
  Columns(const SoftmaxJob& job, const Share& share)
      : job_(job),
        share_(share),
        op_(job.problem),
        reader_(job, share.thread),
        writer_(job, share.thread),
        down_{job.plan.pitch},
        pieces_(job.plan.pieces),
        levels_(region<Summary>(job, share.thread, kSummaries)),
        totals_(levels_ + job.plan.strips * job.plan.levels),
        piece_maxima_(region<Vec<W>>(job, share.thread, kMaxima)) {}

  void run() const {
    for (int64_t group = share_.first; group < share_.end; ++group) {
      const Block tile = whole_group(job_, group);
      const Block next_tile = group + 1 < share_.end ? whole_group(job_, group + 1) : Block{};
      for (int64_t piece = 0; piece < pieces_; ++piece) {
        summarize(piece_of(job_, tile, piece), piece,
                  piece + 1 < pieces_ ? piece_of(job_, tile, piece + 1) : piece_of(job_, next_tile, 0));
      }
      if constexpr (Op::kReduces) {
        writer_.write_per_row(tile,
                              [&](int64_t strip) { return op_for(tile, strip).result(totals_[strip]); });
      } else if (pieces_ == 1) {
        writer_.write(tile, reader_.staged(0));
      } else {
        // Backwards, since the last pieces are in the nearest cache.
        for (int64_t piece = pieces_ - 1; piece >= 0; --piece) write(piece_of(job_, tile, piece), piece);
      }
    }
  }

 private:
  using W = typename Op::W;
  using Summary = typename Op::Summary;

  [[nodiscard]] Op op_for(const Block& block, int64_t strip) const {
    return for_strip(op_, job_.problem, block.row + strip * kLanes<W>);
  }

  /// `next` arrives during the arithmetic. A strip of one piece becomes results at once, while it is in L1.
  void summarize(const Block& block, int64_t piece, const Block& next) const {
    const auto lines = reader_.read(block, int(piece));
    TileLookahead<W> lookahead(job_.problem, next);
    for (int64_t strip = 0; strip * kLanes<W> < block.rows; ++strip) {
      const Op op = op_for(block, strip);
      const auto lanes = lines.at(0, strip * kLanes<W>);
      const Summary summary = summarize_piece(op, down_, lanes, block.count * down_.size, lanes, lookahead);
      if constexpr (!Op::kReduces) {
        if (pieces_ == 1) {
          record(block, strip, summary);
          make_results(op, op.ending(summary), lanes, block.count);
          continue;
        }
      }
      if constexpr (Op::kKeepsTerms) piece_maxima_[strip * pieces_ + piece] = summary.max;
      const Cascade<Op> cascade{levels_ + strip * job_.plan.levels};
      cascade.add(op, piece, summary);
      if (piece + 1 < pieces_) continue;
      totals_[strip] = cascade.total(op, pieces_);
      record(block, strip, totals_[strip]);
    }
  }

  SOFTLY_INLINE void record(const Block& block, int64_t strip, const Summary& total) const {
    record_totals<Op>(job_.problem, block.row + strip * kLanes<W>, block.rows - strip * kLanes<W>, total);
  }

  SOFTLY_INLINE void make_results(const Op& op, const auto& ending, const auto& lanes, int64_t count) const {
    sweep(down_, write_results(op, ending, lanes, lanes.data, count * down_.size));
  }

  void write(const Block& block, int64_t piece) const {
    const auto lines = reader_.staged(int(piece));
    for (int64_t strip = 0; strip * kLanes<W> < block.rows; ++strip) {
      const Op op = op_for(block, strip);
      auto ending = op.ending(totals_[strip]);
      if constexpr (Op::kKeepsTerms) {
        ending = op.rebase(ending, totals_[strip].max, piece_maxima_[strip * pieces_ + piece]);
      }
      make_results(op, ending, lines.at(0, strip * kLanes<W>), block.count);
    }
    writer_.write(block, lines);
  }

  const SoftmaxJob& job_;
  Share share_;
  Op op_;
  Reader reader_;
  Writer writer_;
  Down down_;
  int64_t pieces_;
  Summary* levels_;
  Summary* totals_;       // one for each strip
  Vec<W>* piece_maxima_;  // for each strip, one for each piece
};

}  // namespace softly::cpu::SOFTLY_ISA
