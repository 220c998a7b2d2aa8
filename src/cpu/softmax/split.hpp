// The strategy of two readings, for rows or columns that are too long for a cache or too few for the threads.
//
// Threads reduce parts of a group's rows. Then each merges the states of all the parts and writes its own
// parts, backwards, since what it read last is what its cache still holds.
#pragma once

#include "cpu/rows/merge_tree.hpp"
#include "cpu/rows/pieces.hpp"
#include "cpu/softmax/access.hpp"
#include "cpu/softmax/per_row.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// A source that computes the weights again, since there is no room to keep them.
template <class Op, class Source>
struct RecomputedTerms {
  Op op;
  Source source;
  typename Op::V max;

  template <class Mask>
  [[nodiscard]] SOFTLY_INLINE auto get(int64_t i, Mask mask) const {
    return op.terms(source.get(i, mask), max).at[0];
  }
};

/// The pass that writes a piece's results. Its weights are computed against the piece's own maximum, as in
/// the first reading, so that the results have the bits that the other strategies give.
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

/// One thread's work. Step is Along for a row, which counts as one lane set, and Down for a tile of columns.
template <class Op, class Reader, class Writer, class Step>
class Split {
 public:
  using State = typename Op::State;

  Split(const SoftmaxJob& job, int thread)
      : job_(job),
        op_(job.problem),
        reader_(job, thread),
        writer_(job, thread),
        levels_(region<State>(job, thread, kStates)),
        row_states_(levels_ + job.plan.lane_sets * job.plan.levels) {}

  /// Both readings of a group that is one part.
  void run_whole(int64_t group) const {
    reduce(group, 0, row_states_);
    finish(group, 0);
  }

  /// The first reading of a part: one state for each lane set.
  [[gnu::flatten, gnu::noinline]] void reduce(int64_t group, int64_t part, State* states) const {
    const Tile rows = whole_group(job_, group);
    const int64_t count = pieces_in(part);
    for (int64_t piece = 0; piece < count; ++piece) {
      const Tile tile = piece_of(job_, rows, part * job_.plan.part_pieces + piece);
      const auto in = reader_.read(tile);
      for (int64_t set = 0; set < sets_in(rows); ++set) {
        const Op op = op_for(rows, set);
        tree(set).add(op, piece, reduce_lane_set(op, tile, in.at(0, set * kLanes<W>)));
      }
    }
    for (int64_t set = 0; set < sets_in(rows); ++set) states[set] = tree(set).total(op_for(rows, set), count);
  }

  /// Merges the states of all of a group's parts, ready for finish().
  void merge(int64_t group, const State* states) const {
    const SoftmaxPlan& plan = job_.plan;
    const Tile rows = whole_group(job_, group);
    for (int64_t set = 0; set < sets_in(rows); ++set) {
      const Op op = op_for(rows, set);
      for (int64_t part = 0; part < plan.parts; ++part) {
        tree(set).add(op, part, states[part * plan.lane_sets + set]);
      }
      row_states_[set] = tree(set).total(op, plan.parts);
    }
  }

  /// Writes the results that belong to a part.
  [[gnu::flatten, gnu::noinline]] void finish(int64_t group, int64_t part) const {
    const Tile rows = whole_group(job_, group);
    if constexpr (Op::kOneResult) {
      if (part == 0)
        writer_.write_per_row(rows, [&](int64_t set) { return op_for(rows, set).result(row_states_[set]); });
    } else {
      for (int64_t set = 0; part == 0 && set < sets_in(rows); ++set) {
        record_totals<Op>(job_.problem, rows.row + set * kLanes<W>, rows.rows - set * kLanes<W>,
                          row_states_[set]);
      }
      for (int64_t piece = pieces_in(part) - 1; piece >= 0; --piece) {
        write_piece(piece_of(job_, rows, part * job_.plan.part_pieces + piece));
      }
    }
  }

 private:
  using W = typename Op::W;
  using Source = typename Reader::Source;
  static constexpr bool kAcross = std::is_same_v<Step, Down>;

  [[nodiscard]] Op op_for(const Tile& rows, int64_t set) const {
    return kAcross ? for_lane_set(op_, job_.problem, rows.row + set * kLanes<W>)
                   : for_row(op_, job_.problem, rows.row);
  }
  [[nodiscard]] MergeTree<Op> tree(int64_t set) const { return {levels_ + set * job_.plan.levels}; }
  [[nodiscard]] int64_t sets_in(const Tile& rows) const {
    return core::ceil_div<int64_t>(rows.rows, kLanes<W>);
  }
  [[nodiscard]] int64_t pieces_in(int64_t part) const {
    return smaller(job_.plan.part_pieces, job_.plan.pieces - part * job_.plan.part_pieces);
  }

  [[nodiscard]] State reduce_lane_set(const Op& op, const Tile& tile, const Source& in) const {
    if constexpr (kAcross) {
      return reduce_piece(op, Down{in.pitch}, in, tile.count * in.pitch, Nowhere{});
    } else {
      return reduce_piece(op, Step{}, in, tile.count, Nowhere{},
                          Prefetch<Source>{in, tile.count, job_.plan.piece_length});
    }
  }

  void write_piece(const Tile& tile) const {
    const Source in = reader_.read(tile);
    if constexpr (kAcross) {
      const Down down{in.pitch};
      for (int64_t set = 0; set < sets_in(tile); ++set) {
        const Source lanes = in.at(0, set * kLanes<W>);
        const Op op = op_for(tile, set);
        sweep(down, write_recomputed(op, row_states_[set], op.ending(row_states_[set]), down, lanes,
                                     lanes.data, tile.count * down.size));
      }
      writer_.write(tile, in);
    } else {
      const Op op = op_for(tile, 0);
      auto write = write_recomputed(op, *row_states_, op.ending(*row_states_), Step{}, in,
                                    writer_.open(tile).data, tile.count);
      write.align();
      write.streams = writer_.streams();
      sweep(Step{}, write, Prefetch<Source>{in, write.end, -job_.plan.piece_length});
      writer_.close(tile);
    }
  }

  const SoftmaxJob& job_;
  Op op_;
  Reader reader_;
  Writer writer_;
  State* levels_;
  State* row_states_;  // of the group being finished, one for each lane set
};

template <class Op, class Reader, class Writer, class Step>
void split(const SoftmaxJob& job) {
  using Worker = Split<Op, Reader, Writer, Step>;
  const SoftmaxPlan& plan = job.plan;
  if (plan.parts == 1) {
    return run_shares(job.workers, plan.groups, [&](const Share& share) {
      const Worker worker(job, share.thread);
      for (int64_t group = share.first; group < share.end; ++group) worker.run_whole(group);
    });
  }

  auto* const states = reinterpret_cast<typename Op::State*>(job.scratch + plan.threads * plan.thread_bytes);
  run_shares(job.workers, plan.groups * plan.parts, [&](const Share& share) {
    const Worker worker(job, share.thread);
    for (int64_t task = share.first; task < share.end; ++task) {
      worker.reduce(task / plan.parts, task % plan.parts, states + task * plan.lane_sets);
    }
  });
  // A second parallel region is the barrier: every part is reduced before any is merged or overwritten.
  run_shares(job.workers, plan.groups * plan.parts, [&](const Share& share) {
    const Worker worker(job, share.thread);
    for (int64_t task = share.end - 1, merged = -1; task >= share.first; --task) {
      const int64_t group = task / plan.parts;
      if (group != merged) worker.merge(merged = group, states + group * plan.parts * plan.lane_sets);
      worker.finish(group, task % plan.parts);
    }
  });
}

}  // namespace softly::cpu::SOFTLY_ISA
