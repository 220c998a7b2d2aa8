// The two strategies for a plain gradient from a result, whose arrays have one type T and are used where they
// lie. It has no maximum to find and little arithmetic to hide, so staging, a pipeline or a prefetch would
// only add work. Rows are summed, and then written while they are still in the cache.
#pragma once

#include "cpu/rows/merge_tree.hpp"
#include "cpu/rows/pieces.hpp"
#include "cpu/softmax/access.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// For contiguous rows. If kVectors is not 0, each has that many whole vectors, and needs no loop.
template <class Op, class T, int kVectors = 0>
[[gnu::flatten]] void run_row_by_row(const SoftmaxJob& job, const Share& share) {
  using W = typename Op::W;
  constexpr Along<W> kAlong;
  constexpr int64_t kPiece = tuning::kPieceVectors * kLanes<W>;
  const Op op(job.problem);
  const InPlace<T> result(job.problem, core::kInput);
  const InPlace<T> upstream(job.problem, core::kUpstream);
  const InPlace<T> output(job.problem, core::kOutput);
  const MergeTree<Op> tree{region<typename Op::State>(job, share.thread, kStates)};
  const int64_t length = kVectors > 0 ? kVectors * kLanes<W> : job.problem.length;
  const int64_t pieces = kVectors > 0 ? 1 : job.plan.pieces;
  const bool has_totals = job.problem.has(core::kTotal);
  for (int64_t row = share.first, end = share.end; row < end; ++row) {
    const Tile tile{row, 1, 0, length};
    const PairedLines<T> pairs{result(tile), upstream(tile)};
    typename Op::State state{};
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t first = piece * kPiece;
      state = reduce_piece(op, kAlong, pairs.at(0, first), smaller(kPiece, length - first), Nowhere{});
      if (pieces > 1) tree.add(op, piece, state);
    }
    if (pieces > 1) state = tree.total(op, pieces);
    if (has_totals) record_totals<Op>(job.problem, row, 1, state);
    sweep(kAlong, write_results(op, op.ending(state), pairs, output(tile).data, length));
  }
}

/// For adjacent columns. It goes along each line of a tile, since the lines of one lane set alone could all
/// fall in one set of the cache.
template <class Op, class T>
class LineByLine {
 public:
  LineByLine(const SoftmaxJob& job, const Share& share)
      : job_(job),
        share_(share),
        op_(job.problem),
        states_(region<State>(job, share.thread, kStates)),
        levels_(states_ + job.plan.lane_sets) {}

  void run() {
    for (int64_t group = share_.first; group < share_.end; ++group) {
      const Tile tile = whole_group(job_, group);
      for (int64_t row = tile.row, end = row + tile.rows; row < end; row += columns_) {
        columns_ = even_steps(job_.problem.dims[1], row, end - row);
        const PairedLines<T> pairs{lines_of(core::kInput, row), lines_of(core::kUpstream, row)};
        const Lines<T> out = lines_of(core::kOutput, row);
        if (job_.problem.length <= tuning::softmax::kLinesInOnePass) {
          run_columns(pairs, out, row);
        } else {
          reduce(pairs, row);
          write(pairs, out);
        }
      }
    }
  }

 private:
  using W = typename Op::W;
  using State = typename Op::State;

  [[nodiscard]] Lines<T> lines_of(core::Operand operand, int64_t row) const {
    const core::RowProblem& problem = job_.problem;
    return {static_cast<T*>(problem.array[operand].data) + problem.row_offset(operand, row),
            problem.dims[0].stride[operand]};
  }

  /// Calls visit(set, mask) for each lane set of a line.
  template <class Visit>
  void along_line(Visit visit) const {
    const int64_t whole = columns_ / kLanes<W>;
    for (int64_t set = 0; set < whole; ++set) visit(set, Whole{});
    if (const int rest = int(columns_ & (kLanes<W> - 1))) visit(whole, First{rest});
  }

  /// So few lines share any set of the cache without harm, so each lane set is summed and written in turn.
  void run_columns(const PairedLines<T> pairs, const Lines<T> out, int64_t row) const {
    const int64_t length = job_.problem.length;
    const bool has_totals = job_.problem.has(core::kTotal);
    const Op op = op_;
    along_line([&](int64_t set, auto mask) {
      const int64_t i = set * kLanes<W>;
      const auto terms = [&](int64_t line) { return op.terms(pairs.at(line).get(i, mask), Vec<W>{}); };
      State state{};
      int64_t line = 0;
      for (; line + 4 <= length; line += 4)
        state.sums = state.sums + sum_of_four([&](int k) { return terms(line + k); });
      for (; line < length; ++line) state.sums = state.sums + terms(line);
      if (has_totals) record_totals<Op>(job_.problem, row + i, columns_ - i, state);
      for (line = 0; line < length; ++line)
        out.at(line).put(i, mask, op.result(op.ending(state), pairs.at(line).get(i, mask)));
    });
  }

  void reduce(const PairedLines<T>& pairs, int64_t row) const {
    const int64_t pieces = job_.plan.pieces;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const Tile lines = piece_of(job_, {}, piece);
      sum(pairs.at(lines.first), lines.count);
      along_line([&](int64_t set, auto /*mask*/) {
        const MergeTree<Op> tree{levels_ + set * job_.plan.levels};
        tree.add(op_, piece, states_[set]);
        if (piece + 1 < pieces) return;
        states_[set] = tree.total(op_, pieces);
        record_totals<Op>(job_.problem, row + set * kLanes<W>, columns_ - set * kLanes<W>, states_[set]);
      });
    }
  }

  /// It adds as SumTerms does down a column: in fours, and then one by one.
  void sum(PairedLines<T> pairs, int64_t count) const {
    const auto terms = [&](int line, int64_t set, auto mask) {
      return op_.terms(pairs.at(line).get(set * kLanes<W>, mask), Vec<W>{});
    };
    along_line([&](int64_t set, auto /*mask*/) { states_[set].sums = {}; });
    for (; count >= 4; count -= 4, pairs = pairs.at(4)) {
      along_line([&](int64_t set, auto mask) {
        states_[set].sums = states_[set].sums + sum_of_four([&](int k) { return terms(k, set, mask); });
      });
    }
    for (; count > 0; --count, pairs = pairs.at(1)) {
      along_line(
          [&](int64_t set, auto mask) { states_[set].sums = states_[set].sums + terms(0, set, mask); });
    }
  }

  void write(PairedLines<T> pairs, Lines<T> out) const {
    for (int64_t left = job_.problem.length; left > 0; --left, pairs = pairs.at(1), out = out.at(1)) {
      along_line([&](int64_t set, auto mask) {
        const int64_t i = set * kLanes<W>;
        out.put(i, mask, op_.result(op_.ending(states_[set]), pairs.get(i, mask)));
      });
    }
  }

  const SoftmaxJob& job_;
  Share share_;
  Op op_;
  State* states_;  // one for each lane set
  State* levels_;
  int64_t columns_ = 0;  // those of the tile that lie side by side
};

}  // namespace softly::cpu::SOFTLY_ISA
