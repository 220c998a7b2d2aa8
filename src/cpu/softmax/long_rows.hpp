// The strategy for rows that a cache can hold, which are read from memory once and exponentiated once.
//
// The passes form a software pipeline. One loop finds the maximum of the next piece, sums this one, and
// writes the same piece of the row before, so that reading, arithmetic and writing all go on at once.
#pragma once

#include "cpu/rows/merge_tree.hpp"
#include "cpu/softmax/access.hpp"
#include "cpu/softmax/per_row.hpp"
#include "cpu/softmax/prefetch.hpp"
#include "cpu/softmax/streaming.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// The values that an operation makes its results from.
template <class Op, class Terms, class Elements>
SOFTLY_INLINE auto terms_or_elements(const Terms& terms, const Elements& elements) {
  if constexpr (Op::kKeepsTerms) {
    return terms;
  } else {
    return elements;
  }
}

/// Runs passes together as far as they all go, and then each to its own end. What each computes is the same
/// as if it ran alone.
template <class Step, class... Passes>
SOFTLY_INLINE void sweep_uneven(Step step, Passes&&... passes) {
  constexpr int kChains = tuning::softmax::chains(kVectorBytes);
  int64_t shared = INT64_MAX;
  ((shared = smaller(shared, passes.end)), ...);
  int64_t i = 0;
  for (; i + kChains * step.size <= shared; i += kChains * step.size) {
    (passes.template visit_many<kChains>(i, step.size), ...);
  }
  if (kChains > 4 && i + 4 * step.size <= shared) {
    (passes.template visit_many<4>(i, step.size), ...);
    i += 4 * step.size;
  }
  if (((i < passes.end) | ...)) (sweep_from(i, passes.end, step, passes), ...);
}

/// kStaged is !SoftmaxPlan::direct_input. Testing that in the loop costs rows that are read directly 5%.
template <class Op, class Reader, class Writer, bool kStaged>
class LongRows {
 public:
  LongRows(const SoftmaxJob& job, const Share& share)
      : job_(job),
        share_(share),
        op_(job.problem),
        reader_(job, share.thread),
        writer_(job, share.thread),
        length_(job.problem.length),
        pieces_(job.plan.pieces),
        terms_in_output_(job.plan.terms_in_output),
        kept_(region<W>(job, share.thread, kKeptTerms)),
        piece_maxima_(region<Vec<W>>(job, share.thread, kMaxima)),
        tree_{region<State>(job, share.thread, kStates)},
        joiner_(region<Out>(job, share.thread, kStagedOutput)) {}

  void run() {
    RowPrefetcher prefetcher;
    const Find first = start_find({share_.first, 0});
    Source source = first.source;
    Source previous_source{};
    Vec<W> max = fold(find_max<Op>(kAlong, source, first.end), Larger{});
    State previous{};
    Op previous_op = op_;

    // One more round than there are rows writes the last of them.
    for (int64_t row = share_.first; row < share_.end + (Op::kOneResult ? 0 : 1); ++row) {
      const Op op = for_row(op_, job_.problem, smaller(row, share_.end - 1));
      State summed{};
      for (int64_t piece = 0; piece < pieces_; ++piece) {
        const Place next = after({row, piece});
        Find find = start_find(next);
        if constexpr (kStaged) {
          const Place later = after(next);
          prefetcher.aim(job_.problem, tile(later.row, later.piece));
          find.prefetcher = &prefetcher;
        }
        const Tile here = tile(row, piece);
        auto sum = sum_of_terms(op, kAlong, source, here.count, max, kept_terms(here));
        if constexpr (Op::kOneResult) {
          sweep_uneven(kAlong, find, sum);
        } else {
          // Writing comes first, since the new weights overwrite the ones that it reads.
          const Tile behind = tile(row - 1, piece);
          auto write = start_write(previous_op, behind, piece, previous, previous_source);
          if constexpr (Op::kNeedsMax) give_head_start(write, source.data);
          sweep_uneven(kAlong, write, find, sum);
          if (behind.count > 0) writer_.close(behind);
        }
        summed = {max, sum.sums.total()};
        if (pieces_ > 1) {
          if constexpr (Op::kKeepsTerms) piece_maxima_[piece] = max;
          tree_.add(op, piece, summed);
        }
        previous_source = source;
        source = find.source;
        max = fold(find.max, Larger{});
      }
      previous = pieces_ > 1 ? tree_.total(op, pieces_) : summed;
      previous_op = op;
      if (row < share_.end) record_totals<Op>(job_.problem, row, 1, previous);
      if constexpr (Op::kOneResult) write_row_result(row, previous);
    }
    joiner_.finish();
  }

 private:
  using W = typename Op::W;
  using State = typename Op::State;
  using Source = typename Reader::Source;
  using Out = typename Writer::Element;
  static constexpr Along<W> kAlong{};
  static constexpr int64_t kPiece = tuning::kPieceVectors * kLanes<W>;
  static constexpr int kWriteSlot = 2;

  struct Place {
    int64_t row;
    int64_t piece;
  };

  /// The pass that first touches the input, and so the one that prefetches it.
  struct Find : FindMax<Op, Source> {
    const RowPrefetcher* prefetcher = nullptr;  // for a staged input

    SOFTLY_INLINE void visit(int64_t i, auto mask) {
      if constexpr (kStaged) prefetcher->prefetch(0, i, kLanes<W>);
      FindMax<Op, Source>::visit(i, mask);
    }

    template <int kCount>
    SOFTLY_INLINE void visit_many(int64_t i, int64_t step) {
      constexpr int64_t kDistance = tuning::kPrefetchBytes / sizeof(W);
      if constexpr (kStaged) {
        prefetcher->prefetch(0, i, kCount * step);
      } else {
        prefetch_vectors<kCount>(this->source, i + kDistance, step);
      }
      FindMax<Op, Source>::template visit_many<kCount>(i, step);
    }
  };

  [[nodiscard]] Place after(Place place) const {
    return place.piece + 1 < pieces_ ? Place{place.row, place.piece + 1} : Place{place.row + 1, 0};
  }

  /// Empty if the row is not this thread's, which idles a pass at the pipeline's two ends.
  [[nodiscard]] Tile tile(int64_t row, int64_t piece) const {
    if (row < share_.first || row >= share_.end) return {};
    return {row, 1, piece * kPiece, smaller(kPiece, length_ - piece * kPiece)};
  }

  [[nodiscard]] Lines<W> kept_terms(const Tile& piece) const {
    if (!Op::kKeepsTerms) return {};
    if constexpr (std::is_same_v<Out, W>) {
      if (terms_in_output_) return writer_.open(piece);
    }
    return {kept_ + piece.first};
  }

  [[nodiscard]] Source read(const Tile& tile, int slot) const {
    return kStaged ? reader_.read(tile, slot) : reader_.in_place(tile);
  }

  /// A row of one piece stays in its slot through all three passes. A longer one is staged again to be
  /// written, in a slot apart.
  Find start_find(Place place) {
    const Tile next = tile(place.row, place.piece);
    if constexpr (kStaged) slot_ = slot_ < (pieces_ == 1 ? kWriteSlot : kWriteSlot - 1) ? slot_ + 1 : 0;
    return {{next.count > 0 ? read(next, slot_) : Source{}, next.count}};
  }

  auto start_write(const Op& op, const Tile& behind, int64_t piece, const State& row,
                   const Source& last_summed) {
    auto write = write_results(op, op.ending(row), terms_or_elements<Op>(Lines<W>{}, Source{}),
                               writer_.open(behind).data, behind.count);
    if (behind.count == 0) return write;
    if constexpr (Op::kKeepsTerms) {
      write.source.values = kept_terms(behind);
      if (pieces_ > 1) {
        write.source.ending = op.rebase(write.source.ending, row.max, piece_maxima_[piece]);
      }
    } else {
      write.source.values = kStaged && pieces_ == 1 ? last_summed : read(behind, kWriteSlot);
    }
    writer_.streams() ? joiner_.stream(write) : write.align();
    return write;
  }

  /// A row's state waits in a lane, so that a whole lane set shares one logarithm and one scatter.
  void write_row_result(int64_t row, const State& state) {
    const int64_t lane = (row - share_.first) % kLanes<W>;
    waiting_ = {select_first(lane, waiting_.max, state.max), Op::Sums::of([&](int i) {
                  return select_first(lane, waiting_.sums.at[i], state.sums.at[i]);
                })};
    if (lane + 1 < kLanes<W> && row + 1 < share_.end) return;
    writer_.write_per_row({row - lane, lane + 1, 0, length_}, [&](int64_t /*set*/) {
      return for_lane_set(op_, job_.problem, row - lane).result(waiting_);
    });
  }

  const SoftmaxJob& job_;
  Share share_;
  Op op_;
  Reader reader_;
  Writer writer_;
  int64_t length_;
  int64_t pieces_;
  bool terms_in_output_;
  W* kept_;
  Vec<W>* piece_maxima_;
  MergeTree<Op> tree_;
  TailJoiner<Out> joiner_;
  State waiting_{};
  int slot_ = 0;
};

}  // namespace softly::cpu::SOFTLY_ISA
