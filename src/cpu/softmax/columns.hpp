// The strategy for a strided axis that a cache can hold. A tile of adjacent columns is staged piece by piece,
// in long lines, and worked on in place with a column in each lane, so nothing is ever folded or transposed.
#pragma once

#include "cpu/rows/merge_tree.hpp"
#include "cpu/rows/pieces.hpp"
#include "cpu/softmax/access.hpp"
#include "cpu/softmax/per_row.hpp"
#include "cpu/softmax/prefetch.hpp"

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
        levels_(region<State>(job, share.thread, kStates)),
        row_states_(levels_ + job.plan.lane_sets * job.plan.levels),
        piece_maxima_(region<Vec<W>>(job, share.thread, kMaxima)) {}

  void run() const {
    for (int64_t group = share_.first; group < share_.end; ++group) {
      const Tile tile = whole_group(job_, group);
      const Tile next_tile = group + 1 < share_.end ? whole_group(job_, group + 1) : Tile{};
      for (int64_t index = 0; index < pieces_; ++index) {
        reduce(piece_of(job_, tile, index), index,
               index + 1 < pieces_ ? piece_of(job_, tile, index + 1) : piece_of(job_, next_tile, 0));
      }
      if constexpr (Op::kOneResult) {
        writer_.write_per_row(tile, [&](int64_t set) { return op_for(tile, set).result(row_states_[set]); });
      } else if (pieces_ == 1) {
        writer_.write(tile, reader_.staged(0));
      } else {
        // Backwards, since the last pieces are in the nearest cache.
        for (int64_t index = pieces_ - 1; index >= 0; --index) write(piece_of(job_, tile, index), index);
      }
    }
  }

 private:
  using W = typename Op::W;
  using State = typename Op::State;

  [[nodiscard]] Op op_for(const Tile& piece, int64_t set) const {
    return for_lane_set(op_, job_.problem, piece.row + set * kLanes<W>);
  }

  /// Prefetches `next` meanwhile. Columns of one piece become results at once, while they are in L1.
  void reduce(const Tile& piece, int64_t index, const Tile& next) const {
    const auto lines = reader_.read(piece, int(index));
    ColumnPrefetcher<W> prefetcher(job_.problem, next);
    for (int64_t set = 0; set * kLanes<W> < piece.rows; ++set) {
      const Op op = op_for(piece, set);
      const auto lanes = lines.at(0, set * kLanes<W>);
      const State state = reduce_piece(op, down_, lanes, piece.count * down_.size, lanes, prefetcher);
      if constexpr (!Op::kOneResult) {
        if (pieces_ == 1) {
          record(piece, set, state);
          make_results(op, op.ending(state), lanes, piece.count);
          continue;
        }
      }
      if constexpr (Op::kKeepsTerms) piece_maxima_[set * pieces_ + index] = state.max;
      const MergeTree<Op> tree{levels_ + set * job_.plan.levels};
      tree.add(op, index, state);
      if (index + 1 < pieces_) continue;
      row_states_[set] = tree.total(op, pieces_);
      record(piece, set, row_states_[set]);
    }
  }

  SOFTLY_INLINE void record(const Tile& piece, int64_t set, const State& state) const {
    record_totals<Op>(job_.problem, piece.row + set * kLanes<W>, piece.rows - set * kLanes<W>, state);
  }

  SOFTLY_INLINE void make_results(const Op& op, const auto& ending, const auto& lanes, int64_t count) const {
    sweep(down_, write_results(op, ending, lanes, lanes.data, count * down_.size));
  }

  void write(const Tile& piece, int64_t index) const {
    const auto lines = reader_.staged(int(index));
    for (int64_t set = 0; set * kLanes<W> < piece.rows; ++set) {
      const Op op = op_for(piece, set);
      auto ending = op.ending(row_states_[set]);
      if constexpr (Op::kKeepsTerms) {
        ending = op.rebase(ending, row_states_[set].max, piece_maxima_[set * pieces_ + index]);
      }
      make_results(op, ending, lines.at(0, set * kLanes<W>), piece.count);
    }
    writer_.write(piece, lines);
  }

  const SoftmaxJob& job_;
  Share share_;
  Op op_;
  Reader reader_;
  Writer writer_;
  Down down_;
  int64_t pieces_;
  State* levels_;
  State* row_states_;     // one for each lane set
  Vec<W>* piece_maxima_;  // for each lane set, one for each piece
};

}  // namespace softly::cpu::SOFTLY_ISA
