// Runs an operation on one head of a segment, or of a piece of one. Its items go through the lanes' registers
// a chunk at a time.
#pragma once

#include "cuda/rows/held.cuh"
#include "cuda/rows/operation.cuh"
#include "cuda/rows/range.cuh"
#include "cuda/segments/plan.hpp"

namespace softly::cuda::segments {

/// Lanes `across` apart share a row.
struct HeadLanes {
  ColumnLanes<1> lanes;

  template <class V, int N>
  [[nodiscard]] SOFTLY_DEVICE Values<V, 1> max(const Values<V, N>& values) const {
    return lanes.max(fold<1>(values, Larger{}));
  }

  template <class V, int N>
  [[nodiscard]] SOFTLY_DEVICE Values<V, 1> sum(const Values<V, N>& terms) const {
    return lanes.sum(fold<1>(terms, Plus{}));
  }
};

/// A whole warp makes each call. Its lanes may have different segments only if no two share a row, and each
/// row fits one chunk. With `Ordered`, the items are reached through the segments' `order`.
template <class Op, bool Ordered>
class ItemRange {
  using T = typename Op::Element;
  static constexpr int kSlots = SegmentPlan::kSlots;
  static constexpr int kFewSlots = 4;

  /// Padding adds zeros to the running sums, so every size gives the same bits.
  template <int Slots>
  using Chunk = Held<Op, HeadLanes, Slots, Slots, Slots, kFewSlots>;

 public:
  /// `longest` is the warp's largest `count`. A lane that is past the last head, or not `present`, only joins
  /// the shuffles.
  SOFTLY_DEVICE ItemRange(const Op& op, const SegmentPlan& plan, int across, int64_t segment, int64_t head,
                          int64_t first, int count, int longest, bool present)
      : op_(op),
        segments_(plan.segments),
        index_(segment * plan.heads + min(head, plan.heads - 1)),
        row_(op, index_),
        across_(across),
        shift_(log2_of(kWarp) - log2_of(across)),
        rank_(int(threadIdx.x % kWarp) >> log2_of(across)),
        first_(first + rank_),
        present_(present && head < plan.heads),
        slots_(present_ ? slots_in(count - rank_) : 0),
        most_slots_(slots_in(longest)) {
    unrolled<Op::kStreams>([&](int s) { inputs_[s] = start(input(s), min(head, plan.heads - 1)); });
    output_ = start(core::kOutput, min(head, plan.heads - 1));
  }

  [[nodiscard]] SOFTLY_DEVICE bool owner() const { return present_ && rank_ == 0; }

  /// Reduces and writes, for a range that is a whole segment. Given a table of `endings`, it writes only the
  /// row's entry there.
  template <class Form>
  SOFTLY_DEVICE void transform(Form form, typename Op::Ending* endings) const {
    const auto finish = [&](const typename Op::State& state, auto write_results) {
      const auto ending = row_.finish(state, form, owner());
      if (endings && owner()) endings[index_] = ending;
      if (!endings && !op_.reduces) write_results(ending);
    };
    if (most_slots_ > kSlots) return finish(reduce(form), [&](const auto& ending) { write(form, ending); });
    with_flag(most_slots_ > kFewSlots, [&](auto many) {
      auto chunk = load<(many ? kSlots : kFewSlots)>(0);
      finish(row_.reduce_held(chunk, form), [&](const auto& ending) {
        chunk.complete(row_, form, ending);
        store(0, chunk);
      });
    });
  }

  template <class Form>
  [[nodiscard]] SOFTLY_DEVICE typename Op::State reduce(Form form) const {
    typename Op::State total{};
#pragma unroll 1
    for (int from = 0; from < most_slots_; from += kSlots) {
      auto chunk = load<kSlots>(from);
      const auto own = row_.reduce_held(chunk, form);
      total = from == 0 ? own : row_.merge(Team{1}, 2, [&](int i) { return i == 0 ? total : own; });
    }
    return total;
  }

  /// Writes the results. It goes backwards, so it starts with what the caches still hold.
  template <class Form>
  SOFTLY_DEVICE void write(Form form, const typename Op::Ending& ending) const {
#pragma unroll 1
    for (int from = (most_slots_ - 1) & -kSlots; from >= 0; from -= kSlots) {
      auto chunk = load<kSlots>(from);
      chunk.each([&](int i) { chunk.values[0][i] = row_.result(chunk.slot(i), form, ending); });
      store(from, chunk);
    }
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE int slots_in(int count) const { return (count + (1 << shift_) - 1) >> shift_; }

  [[nodiscard]] SOFTLY_DEVICE int64_t stride(core::Operand operand) const {
    return op_.problem.dims[0].stride[operand];
  }

  /// The lane's first item, or if the items are listed, item 0.
  [[nodiscard]] SOFTLY_DEVICE T* start(core::Operand operand, int64_t head) const {
    return row_start<T>(op_.problem, operand, head) + (Ordered ? 0 : first_ * stride(operand));
  }

  /// Calls `body(slot, address, exists)` for each slot of the chunk. An entry of `order` that is no item does
  /// not exist.
  template <int Slots, class Body>
  SOFTLY_DEVICE void each_element(T* start, int64_t stride, int from, Body body) const {
    const int left = slots_ - from;
    if constexpr (Ordered) {
      const int64_t position = first_ + (from << shift_);
      const int64_t step = opaque(1 << shift_);
      const auto items = generate<Slots>(
          [&](int i) -> int64_t { return i < left ? segments_.order[position + i * step] : -1; });
      unrolled<Slots>(
          [&](int i) { body(i, start + items[i] * stride, uint64_t(items[i]) < uint64_t(segments_.items)); });
    } else {
      const int64_t step = opaque(stride * (1 << shift_));
      T* address = start + from * step;
      unrolled<Slots>([&](int i) {
        body(i, address, i < left);
        address += step;
      });
    }
  }

  template <int Slots>
  [[nodiscard]] SOFTLY_DEVICE Chunk<Slots> load(int from) const {
    Chunk<Slots> chunk({{across_}}, Slots);
    Values<Values<T, Slots>, Op::kStreams> stored;
    unrolled<Op::kStreams>([&](int s) {
      each_element<Slots>(inputs_[s], stride(input(s)), from, [&](int i, const T* address, bool exists) {
        stored[s][i] = exists ? *address : T(Op::padding());
      });
    });
    // Widening waits until here, so that all the loads are under way before the first is needed.
    unrolled<Op::kStreams>(
        [&](int s) { chunk.each([&](int i) { chunk.values[s][i] = widen(stored[s][i]); }); });
    return chunk;
  }

  template <int Slots>
  SOFTLY_DEVICE void store(int from, const Chunk<Slots>& chunk) const {
    each_element<Slots>(output_, stride(core::kOutput), from, [&](int i, T* address, bool exists) {
      if (exists) *address = T(chunk.values[0][i]);
    });
  }

  const Op& op_;
  const core::Segments& segments_;
  int64_t index_;  // of the row
  typename Op::Row row_;
  int across_;
  int shift_;  // 2^shift lanes share the row
  int rank_;   // among them
  int64_t first_;
  bool present_;
  int slots_;
  int most_slots_;
  Values<T*, Op::kStreams> inputs_;
  T* output_;
};

}  // namespace softly::cuda::segments
