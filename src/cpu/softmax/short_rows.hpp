// The strategy for rows of a few vectors. Alone, such a row would spend most of its time folding lanes,
// dividing, and waiting for its own exponentials, so rows share that work at three sizes:
//   a group      fits in L1, and goes through each pass together
//   a lane set   has as many rows as a vector has lanes, and shares one transposing fold and one ending
//   a batch      has up to four rows, along which one loop runs
#pragma once

#include "cpu/softmax/access.hpp"
#include "cpu/softmax/per_row.hpp"
#include "cpu/softmax/prefetch.hpp"
#include "cpu/softmax/streaming.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class Op, class Reader, class Writer>
class ShortRows {
 public:
  ShortRows(const SoftmaxJob& job, const Share& share)
      : job_(job),
        share_(share),
        op_(job.problem),
        reader_(job, share.thread),
        writer_(job, share.thread),
        length_(job.problem.length),
        pitch_(job.plan.pitch),
        combiner_(writer_.streams() ? writer_.open(whole_group(job, share.first)).data : nullptr,
                  region<Out>(job, share.thread, kStagedOutput)),
        kept_(region<W>(job, share.thread, kKeptTerms)),
        states_(region<typename Op::State>(job, share.thread, kStates)) {}

  // Each pass covers the whole group before the next starts, so that no lane set waits for its own fold.
  void run() {
    RowPrefetcher prefetcher;
    V lane_maxima[kLanes<W>]{};  // one for each row of a lane set, before its lanes are folded
    Sums lane_sums[kLanes<W>]{};
    for (int64_t group = share_.first; group < share_.end; ++group) {
      const Tile tile = whole_group(job_, group);
      const Source in = reader_.read(tile);
      if (!job_.plan.direct_input) {
        prefetcher.aim(job_.problem, group + 1 < share_.end ? whole_group(job_, group + 1) : Tile{});
      }
      if constexpr (Op::kNeedsMax) find_maxima(in, tile, lane_maxima);
      sum_terms(in, tile, lane_sums, prefetcher);
      if constexpr (Op::kOneResult) {
        writer_.write_per_row(tile, [&](int64_t set) { return op_for(tile, set).result(states_[set]); });
      } else {
        write(in, tile);
      }
    }
    combiner_.finish();
  }

 private:
  using W = typename Op::W;
  using V = Vec<W>;
  using Sums = typename Op::Sums;
  using Source = typename Reader::Source;
  using Out = typename Writer::Element;
  static constexpr int kBatch = smaller(tuning::softmax::kBatchRows, kLanes<W>);

  /// Rows of a lane set, from one of its lanes on. A batch that is not full repeats its last row.
  struct Batch {
    int64_t row;
    int lane;
    int rows;

    template <class AnyLines>
    struct Each {
      AnyLines at[kBatch];
    };

    /// Where each row lies in `lines`.
    template <class AnyLines>
    [[nodiscard]] Each<AnyLines> of(const AnyLines& lines) const {
      Each<AnyLines> each{lines.at(row)};
      for_each_index<kBatch - 1>([&](int k) { each.at[k + 1] = each.at[k].at(k + 1 < rows ? 1 : 0); });
      return each;
    }
  };

  [[nodiscard]] Op op_for(const Tile& tile, int64_t set) const {
    return for_lane_set(op_, job_.problem, tile.row + set * kLanes<W>);
  }

  template <class Visit>
  static void for_each_batch(const Tile& tile, int64_t set, Visit visit) {
    const int rows = int(smaller<int64_t>(kLanes<W>, tile.rows - set * kLanes<W>));
#pragma GCC unroll 1
    for (int lane = 0; lane < rows; lane += kBatch) {
      visit(Batch{set * kLanes<W> + lane, lane, smaller(kBatch, rows - lane)});
    }
  }

  /// Calls visit(offset, mask) for each vector of a row.
  template <class Visit>
  void along_row(Visit visit) const {
    int64_t i = 0;
#pragma GCC unroll 1
    for (; i + kLanes<W> <= length_; i += kLanes<W>) visit(i, Whole{});
    if (i < length_) visit(i, First{int(length_ & (kLanes<W> - 1))});
  }

  /// Where a batch keeps the weights at `offset` in its row `k`. They lie in the order of their making.
  [[nodiscard]] W* kept(const Batch& batch, int64_t offset, int k) const {
    return kept_ + batch.row * pitch_ + offset * kBatch + k * kLanes<W>;
  }

  void find_maxima(const Source& in, const Tile& tile, V* lane_maxima) {
    for (int64_t set = 0; set * kLanes<W> < tile.rows; ++set) {
      for_each_batch(tile, set, [&](const Batch& batch) {
        const auto rows = batch.of(in);
        auto maxima = Bundle<W, kBatch>::of([](int /*k*/) { return splat(Format<W>::kLowest); });
        along_row([&](int64_t i, auto mask) {
          for_each_index<kBatch>(
              [&](int k) { maxima.at[k] = larger(rows.at[k].get(i, mask), maxima.at[k]); });
        });
        for_each_index<kBatch>([&](int k) { lane_maxima[batch.lane + k] = maxima.at[k]; });
      });
      states_[set].max = fold_each<W>([&](int lane) { return lane_maxima[lane]; }, Larger{});
    }
  }

  /// The exponentials hide the memory's traffic. The same loop prefetches the next group, and either streams
  /// the last group's results or prefetches the cache lines for this one's.
  void sum_terms(const Source& in, const Tile& tile, Sums* lane_sums, const RowPrefetcher& prefetcher) {
    const bool stores_to_cache = !Op::kOneResult && job_.plan.direct_output && !job_.plan.stream;
    const Lines<Out> out = stores_to_cache ? writer_.open(tile) : Lines<Out>{};
    const bool staged = !job_.plan.direct_input;
    if constexpr (Op::kNeedsMax) combiner_.give_head_start(in.data);
    for (int64_t set = 0; set * kLanes<W> < tile.rows; ++set) {
      const Op op = op_for(tile, set);
      for_each_batch(tile, set, [&](const Batch& batch) {
        const auto rows = batch.of(in);
        const auto maxima = Bundle<W, kBatch>::of(
            [&](int k) { return Op::kNeedsMax ? splat<W>(states_[set].max[batch.lane + k]) : V{}; });
        const Source next = in.at(staged ? 0 : batch.row + tile.rows);
        Sums sums[kBatch]{};
        along_row([&](int64_t i, auto mask) {
          Sums terms[kBatch];
          for_each_index<kBatch>([&](int k) {
            terms[k] = for_lane(op, batch.lane + k).terms(rows.at[k].get(i, mask), maxima.at[k]);
            sums[k] = sums[k] + terms[k];
          });
          if constexpr (Op::kKeepsTerms) {
            for_each_index<kBatch>([&](int k) { store(kept(batch, i, k), Whole{}, terms[k].at[0]); });
          }
          prefetch_vectors<kBatch>(next, i * kBatch, kLanes<W>);
          combiner_.send(kBatch * sizeof(Stored<Out>));
          if (stores_to_cache) prefetch_vectors<kBatch>(out.at(batch.row), i * kBatch, kLanes<W>);
        });
        for_each_index<kBatch>([&](int k) { lane_sums[batch.lane + k] = sums[k]; });
        if (staged) prefetcher.prefetch<kBatch>(batch.row, 0, length_);
      });
      states_[set].sums = Sums::totals(lane_sums);
      record_totals<Op>(job_.problem, tile.row + set * kLanes<W>, tile.rows - set * kLanes<W>, states_[set]);
    }
  }

  void write(const Source& in, const Tile& tile) {
    const bool streams = writer_.streams();
    const Lines<Out> out =
        streams ? Lines<Out>{static_cast<Out*>(combiner_.open()), length_} : writer_.open(tile);
    for (int64_t set = 0; set * kLanes<W> < tile.rows; ++set) {
      const Op op = op_for(tile, set);
      const auto ending = op.ending(states_[set]);
      for_each_batch(tile, set, [&](const Batch& batch) {
        const auto rows = batch.of(in);
        const auto targets = batch.of(out);
        typename Op::Ending endings[kBatch];
        for_each_index<kBatch>([&](int k) { endings[k] = ending.lane(batch.lane + k); });
        along_row([&](int64_t i, auto mask) {
          const auto results = Bundle<W, kBatch>::of([&](int k) {
            if constexpr (Op::kKeepsTerms) {
              return op.result(endings[k], load(kept(batch, i, k), Whole{}));
            } else {
              return for_lane(op, batch.lane + k).result(endings[k], rows.at[k].get(i, mask));
            }
          });
          // Backwards, so that a last row's own results are stored after those of its repeats.
          for_each_index<kBatch>(
              [&](int k) { targets.at[kBatch - 1 - k].put(i, mask, results.at[kBatch - 1 - k]); });
        });
      });
    }
    streams ? combiner_.commit(tile.rows * length_ * int64_t{sizeof(Out)}) : writer_.close(tile);
  }

  const SoftmaxJob& job_;
  Share share_;
  Op op_;
  Reader reader_;
  Writer writer_;
  int64_t length_;
  int64_t pitch_;
  WriteCombiner combiner_;
  W* kept_;
  typename Op::State* states_;  // one for each lane set of the group
};

}  // namespace softly::cpu::SOFTLY_ISA
