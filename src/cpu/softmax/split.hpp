// Rows or columns that are too long for a cache, or too few for the threads, and so are read twice.
//
// Threads sum up parts of a group's rows. Then each merges the parts' summaries and writes its own parts,
// backwards, since what it read last is what its cache still holds.
#pragma once

#include "cpu/rows/cascade.hpp"
#include "cpu/rows/pieces.hpp"
#include "cpu/rows/row_numbers.hpp"
#include "cpu/rows/totals.hpp"
#include "cpu/softmax/access.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// One thread's work. Step is Along for a row, which is one strip, and Down for a tile of columns.
template <class Op, class Reader, class Writer, class Step>
class Split {
 public:
  using Summary = typename Op::Summary;

  Split(const SoftmaxJob& job, int thread)
      : job_(job),
        op_(job.problem),
        reader_(job, thread),
        writer_(job, thread),
        levels_(region<Summary>(job, thread, kSummaries)),
        totals_(levels_ + job.plan.strips * job.plan.levels) {}

  /// Both readings of a group that is one part.
  void run_whole(int64_t group) const {
    summarize(group, 0, totals_);
    finish(group, 0);
  }

  /// The first reading of a part: one summary for each strip.
  [[gnu::flatten, gnu::noinline]] void summarize(int64_t group, int64_t part, Summary* summaries) const {
    const Block rows = whole_group(job_, group);
    const int64_t count = pieces_in(part);
    for (int64_t piece = 0; piece < count; ++piece) {
      const Block block = piece_of(job_, rows, part * job_.plan.part_pieces + piece);
      const auto in = reader_.read(block);
      for (int64_t strip = 0; strip < strips_in(rows); ++strip) {
        const Op op = op_for(rows, strip);
        cascade(strip).add(op, piece, summarize_strip(op, block, in.at(0, strip * kLanes<W>)));
      }
    }
    for (int64_t strip = 0; strip < strips_in(rows); ++strip)
      summaries[strip] = cascade(strip).total(op_for(rows, strip), count);
  }

  /// Merges the summaries of all of a group's parts, ready for finish().
  void merge(int64_t group, const Summary* summaries) const {
    const SoftmaxPlan& plan = job_.plan;
    const Block rows = whole_group(job_, group);
    for (int64_t strip = 0; strip < strips_in(rows); ++strip) {
      const Op op = op_for(rows, strip);
      for (int64_t part = 0; part < plan.parts; ++part) {
        cascade(strip).add(op, part, summaries[part * plan.strips + strip]);
      }
      totals_[strip] = cascade(strip).total(op, plan.parts);
    }
  }

  /// Writes the results that belong to a part.
  [[gnu::flatten, gnu::noinline]] void finish(int64_t group, int64_t part) const {
    const Block rows = whole_group(job_, group);
    if constexpr (Op::kReduces) {
      if (part == 0)
        writer_.write_per_row(rows,
                              [&](int64_t strip) { return op_for(rows, strip).result(totals_[strip]); });
    } else {
      for (int64_t strip = 0; part == 0 && strip < strips_in(rows); ++strip) {
        record_totals<Op>(job_.problem, rows.row + strip * kLanes<W>, rows.rows - strip * kLanes<W>,
                          totals_[strip]);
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

  [[nodiscard]] Op op_for(const Block& rows, int64_t strip) const {
    return kAcross ? for_strip(op_, job_.problem, rows.row + strip * kLanes<W>)
                   : for_row(op_, job_.problem, rows.row);
  }
  [[nodiscard]] Cascade<Op> cascade(int64_t strip) const { return {levels_ + strip * job_.plan.levels}; }
  [[nodiscard]] int64_t strips_in(const Block& rows) const {
    return core::ceil_div<int64_t>(rows.rows, kLanes<W>);
  }
  [[nodiscard]] int64_t pieces_in(int64_t part) const {
    return smaller(job_.plan.part_pieces, job_.plan.pieces - part * job_.plan.part_pieces);
  }

  [[nodiscard]] Summary summarize_strip(const Op& op, const Block& block, const Source& in) const {
    if constexpr (kAcross) {
      return summarize_piece(op, Down{in.pitch}, in, block.count * in.pitch, Nowhere{});
    } else {
      return summarize_piece(op, Step{}, in, block.count, Nowhere{},
                             Prefetch<Source>{in, block.count, job_.plan.piece_length});
    }
  }

  void write_piece(const Block& block) const {
    const Source in = reader_.read(block);
    if constexpr (kAcross) {
      const Down down{in.pitch};
      for (int64_t strip = 0; strip < strips_in(block); ++strip) {
        const Source lanes = in.at(0, strip * kLanes<W>);
        const Op op = op_for(block, strip);
        sweep(down, write_afresh(op, totals_[strip], op.ending(totals_[strip]), down, lanes, lanes.data,
                                 block.count * down.size));
      }
      writer_.write(block, in);
    } else {
      const Op op = op_for(block, 0);
      auto write =
          write_afresh(op, *totals_, op.ending(*totals_), Step{}, in, writer_.open(block).data, block.count);
      write.align();
      write.streams = writer_.streams();
      sweep(Step{}, write, Prefetch<Source>{in, write.end, -job_.plan.piece_length});
      writer_.close(block);
    }
  }

  const SoftmaxJob& job_;
  Op op_;
  Reader reader_;
  Writer writer_;
  Summary* levels_;
  Summary* totals_;  // of the group being finished, one for each strip
};

template <class Op, class Reader, class Writer, class Step>
void split(const SoftmaxJob& job) {
  using Worker = Split<Op, Reader, Writer, Step>;
  const SoftmaxPlan& plan = job.plan;
  if (plan.parts == 1) {
    return run_shares(job.team, plan.groups, [&](const Share& share) {
      const Worker worker(job, share.thread);
      for (int64_t group = share.first; group < share.end; ++group) worker.run_whole(group);
    });
  }

  auto* const summaries =
      reinterpret_cast<typename Op::Summary*>(job.scratch + plan.threads * plan.thread_bytes);
  run_shares(job.team, plan.groups * plan.parts, [&](const Share& share) {
    const Worker worker(job, share.thread);
    for (int64_t task = share.first; task < share.end; ++task) {
      worker.summarize(task / plan.parts, task % plan.parts, summaries + task * plan.strips);
    }
  });
  // A second parallel region is the barrier: every part is summed up before any is merged or overwritten.
  run_shares(job.team, plan.groups * plan.parts, [&](const Share& share) {
    const Worker worker(job, share.thread);
    for (int64_t task = share.end - 1, merged = -1; task >= share.first; --task) {
      const int64_t group = task / plan.parts;
      if (group != merged) worker.merge(merged = group, summaries + group * plan.parts * plan.strips);
      worker.finish(group, task % plan.parts);
    }
  });
}

}  // namespace softly::cpu::SOFTLY_ISA
