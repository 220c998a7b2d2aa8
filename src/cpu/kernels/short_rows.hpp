// Rows of a few vectors, a group at a time. Alone, such a row would spend most of its time folding lanes and
// dividing. Here one transposing fold gives each row of a strip a lane, and one ending serves them all.
#pragma once

#include "cpu/kernels/access.hpp"
#include "cpu/kernels/row_numbers.hpp"
#include "cpu/kernels/streamer.hpp"
#include "cpu/kernels/totals.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class Op, class Reader, class Writer>
class ShortRows {
 public:
  ShortRows(const Job& job, const Share& share)
      : job_(job),
        share_(share),
        op_(job.problem),
        reader_(job, share.thread),
        writer_(job, share.thread),
        length_(job.problem.length),
        kept_{{region<W>(job, share.thread, kKeptTerms), job.plan.pitch}},
        summaries_(region<typename Op::Summary>(job, share.thread, kSummaries)),
        lane_maxima_(region<Vec<W>>(job, share.thread, kMaxima)),
        lane_sums_(region<typename Op::Sums>(job, share.thread, kLaneSums)) {
    // A strip with fewer rows than lanes still folds them all.
    for (int lane = 0; lane < kStrip; ++lane) {
      lane_maxima_[lane] = Vec<W>{};
      lane_sums_[lane] = {};
    }
  }

  void run() {
    const bool streams = writer_.streams();
    Streamer streamer(streams ? writer_.open(whole_group(job_, share_.first)).data : nullptr,
                      region<Out>(job_, share_.thread, kStagedOutput));
    for (int64_t group = share_.first; group < share_.end; ++group) {
      const Block block = whole_group(job_, group);
      const Source in = reader_.read(block);
      if constexpr (Op::kNeedsMax) find_maxima(in, block.rows);
      if constexpr (Op::kReduces) {
        sum_terms(in, block, [](int64_t /*row*/) {});
        writer_.write_per_row(block,
                              [&](int64_t strip) { return op_for(block, strip).result(summaries_[strip]); });
      } else {
        // The arithmetic hides the output's traffic: sending the last group, or fetching this one's lines.
        const Lines<Out> out = writer_.open(block);
        const int64_t row_bytes = length_ * int64_t{sizeof(Out)};
        sum_terms(in, block, [&](int64_t row) {
          if (streams) return streamer.send(row_bytes);
          for (int64_t i = 0; i < row_bytes; i += tuning::kCacheLine) prefetch(out.at(row).data, i);
        });
        write(in, block, streams ? Lines<Out>{static_cast<Out*>(streamer.open()), length_} : out);
        streams ? streamer.commit(block.rows * row_bytes) : writer_.close(block);
      }
    }
    if (streams) streamer.finish();
  }

 private:
  using W = typename Op::W;
  using Source = typename Reader::Source;
  using Out = typename Writer::Element;
  static constexpr int kStrip = kLanes<W>;

  [[nodiscard]] Op op_for(const Block& block, int64_t strip) const {
    return for_strip(op_, job_.problem, block.row + strip * kStrip);
  }

  /// Calls visit(step, row, lane) for each row of a strip.
  template <class Visit>
  void for_each_row(int64_t strip, int64_t rows, Visit visit) const {
    const auto with = [&](auto step) {
      const int64_t count = smaller<int64_t>(kStrip, rows - strip * kStrip);
      for (int64_t lane = 0; lane < count; ++lane) visit(step, strip * kStrip + lane, lane);
    };
    length_ < AlongFew<W>::kLimit ? with(AlongFew<W>{}) : with(Along<W>{});
  }

  // Each pass covers the whole group before the next starts, so that no strip waits for its own fold.

  void find_maxima(const Source& in, int64_t rows) {
    for (int64_t strip = 0; strip * kStrip < rows; ++strip) {
      for_each_row(strip, rows, [&](auto step, int64_t row, int64_t lane) {
        lane_maxima_[lane] = find_max<Op>(step, in.at(row), length_);
      });
      summaries_[strip].max = fold_each<W>([&](int lane) { return lane_maxima_[lane]; }, Larger{});
    }
  }

  template <class AfterRow>
  void sum_terms(const Source& in, const Block& block, AfterRow after_row) {
    const int64_t rows = block.rows;
    for (int64_t strip = 0; strip * kStrip < rows; ++strip) {
      const Op op = op_for(block, strip);
      for_each_row(strip, rows, [&](auto step, int64_t row, int64_t lane) {
        const Vec<W> max = Op::kNeedsMax ? splat<W>(summaries_[strip].max[lane]) : Vec<W>{};
        auto sum = sum_of_terms(for_lane(op, lane), in.at(row), length_, max, kept_.at(row));
        sweep(step, sum, Prefetch<Source>{in.at(row), length_, rows * in.pitch});
        lane_sums_[lane] = sum.sums;
        after_row(row);
      });
      summaries_[strip].sums = Op::Sums::totals(lane_sums_);
      record_totals<Op>(job_.problem, block.row + strip * kStrip, rows - strip * kStrip, summaries_[strip]);
    }
  }

  void write(const Source& in, const Block& block, const Lines<Out>& out) const {
    const int64_t rows = block.rows;
    const auto values = terms_or_elements<Op>(kept_, in);
    for (int64_t strip = 0; strip * kStrip < rows; ++strip) {
      const Op op = op_for(block, strip);
      const auto ending = op.ending(summaries_[strip]);
      for_each_row(strip, rows, [&](auto step, int64_t row, int64_t lane) {
        sweep(step, write_results(for_lane(op, lane), ending.lane(lane), values.at(row), out.at(row).data,
                                  length_));
      });
    }
  }

  const Job& job_;
  Share share_;
  Op op_;
  Reader reader_;
  Writer writer_;
  int64_t length_;
  PaddedLines<W> kept_;
  typename Op::Summary* summaries_;  // one for each strip of the group
  Vec<W>* lane_maxima_;              // one for each row of a strip, before its lanes are folded
  typename Op::Sums* lane_sums_;     // the same
};

}  // namespace softly::cpu::SOFTLY_ISA
