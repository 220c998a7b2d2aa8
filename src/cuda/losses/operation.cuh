// cross_entropy and token_stats, as an operation that the strategies can run.
#pragma once

#include "cuda/losses/column_passes.cuh"
#include "cuda/losses/launch.hpp"
#include "cuda/losses/part_passes.cuh"
#include "cuda/losses/share_passes.cuh"
#include "cuda/rows/dispatch.cuh"

namespace softly::cuda::losses {

/// With `Stats` it is token_stats, which has lists of ids, a temperature for each row, and the entropy. The
/// usual reader has what has_usual_options() in plan.cpp allows.
template <class T, Reader R, bool Stats>
struct Loss {
  using Element = T;
  using W = Work<T>;
  using State = LossState<W>;
  using Row = ColumnPasses<PartPasses<SharePasses<Loss>>>;
  using Ending = ColumnEnding<W>;
  static constexpr bool kStats = Stats;
  static constexpr Reader kReader = R;
  static constexpr bool kInRegisters = false;
  static constexpr bool kHasLayouts = R == Reader::usual && sizeof(W) == 4 && !Stats;
  static constexpr bool kEndsCheaply = false;
  static constexpr int kStreams = 1;
  static constexpr int kMerges = 1;
  static constexpr int kArrays = 2;  // the softcap's slope takes the logits again

  Indexed<LossProblem, R == Reader::usual> problem;
  LossReduction<W> reduction;
  Shaping<W> shaping;
  int64_t padded_length;
  int id_size;
  int64_t prefetching_rows = 0;  // the first so many rows prefetch a later one's target,
  int64_t ids_ahead = 0;         // which lies so many bytes after their own
  double factor;                 // scale / temperature / divisor, or 0 at temperature 0
  const double* found_factor;    // the same in device memory, if only the device knows the divisor; or null
  W* row_losses;  // scratch memory for the sum over the batch, where -0 marks an ignored row; or null
  W confidence;   // 1 - label_smoothing
  W spread;       // label_smoothing / vocab_size
  W z_loss;
  bool smooths;
  bool weighs;  // the smoothing has a weight for each class
  bool reduces;
  bool reads_logits;
  bool has_results;

  explicit Loss(const LossLaunch& call)
      : problem(call.loss.classes),
        reduction(detail::split_scale<W>((problem.softcap > 0 ? 1 : problem.scale) *
                                         tempering_slope(problem.temperature)),
                  problem.length | 1),
        shaping(problem),
        padded_length(call.padded_length),
        id_size(core::size_of(problem.array[kIds].dtype)),
        factor(problem.scale * tempering_slope(problem.temperature) /
               (problem.has_divisor ? problem.divisor : 1)),
        found_factor(call.loss.batch.finds_divisor ? reinterpret_cast<const double*>(call.scratch) : nullptr),
        row_losses(problem.total.dtype != core::kAbsent
                       ? reinterpret_cast<W*>(call.scratch + call.loss.batch.values_offset)
                       : nullptr),
        confidence(W(1 - problem.label_smoothing)),
        spread(W(problem.label_smoothing > 0 ? problem.label_smoothing / double(problem.vocab_size) : 0)),
        z_loss(W(problem.z_loss)),
        smooths(problem.label_smoothing > 0),
        weighs(smooths && problem.weight.dtype != core::kAbsent),
        reduces(!problem.has(kGradient)),
        reads_logits(!reduces || !problem.has(kFromState)),
        has_results(row_losses || problem.has(kResult) || problem.has(kToState) || problem.has(kEntropy) ||
                    problem.has(kLogsumexp)) {
    if ((problem.evenly_spaced >> kIds & 1) == 0) return;
    const int64_t ahead = tuning::kPrefetchBytes / ((problem.length | 1) * int64_t{sizeof(T)});
    prefetching_rows = problem.rows - ahead;
    ids_ahead = ahead * problem.dims[1].stride[kIds] * id_size;
  }

  static SOFTLY_DEVICE W padding() { return -kInfinity<W>; }
  static SOFTLY_DEVICE State no_state() { return {SoftmaxState<W>::empty(), 0, 0, 0}; }

  template <class Body>
  SOFTLY_DEVICE void with_form(Body body) const {
    body(Flag<true>{});
  }

  template <class Body>
  SOFTLY_DEVICE void with_output_type(Body body) const {
    body(T{});
  }

  [[nodiscard]] SOFTLY_DEVICE bool reads_input() const { return R == Reader::usual || reads_logits; }

  /// Where a row's number, or its list, starts in an array of such.
  [[nodiscard]] SOFTLY_DEVICE IndexOf<Loss> list_offset(core::Operand operand, int64_t row) const {
    if constexpr (R == Reader::usual) {
      return problem.near_offset(operand, row);
    } else {
      return problem.row_offset(operand, row);
    }
  }

  /// A row's first id. Its logits wait for a target, so that of a later row is asked of the L2 cache
  /// meanwhile.
  [[nodiscard]] SOFTLY_DEVICE int64_t id_of(int64_t row) const {
    const char* const id =
        static_cast<const char*>(problem.array[kIds].data) + int64_t{list_offset(kIds, row)} * id_size;
    if (!Stats && IndexOf<Loss>(row) < IndexOf<Loss>(prefetching_rows)) prefetch(id + ids_ahead);
    return id_size == 8 ? *reinterpret_cast<const int64_t*>(id) : *reinterpret_cast<const int32_t*>(id);
  }

  /// Some rows, less the ignored ones at either end. A whole warp calls it, and each half looks from one end.
  [[nodiscard]] SOFTLY_DEVICE core::Span rows_to_read(int64_t first_row, int rows) const {
    if (Stats || !reads_input()) return {0, reads_input() ? rows : 0};
    constexpr int kHalf = kWarp / 2;
    int before = rows;
    int after = rows;
#pragma unroll 1
    for (int k = 0; k < rows && max(before, after) == rows; k += kHalf) {
      const int place = k + ThisWarp::rank() % kHalf;
      const int row = ThisWarp::rank() < kHalf ? place : rows - 1 - place;
      const uint32_t counted =
          __ballot_sync(kWholeWarp, place < rows && id_of(first_row + row) != problem.ignore_index);
      if (counted << kHalf != 0) before = min(before, k + __ffs(int(counted)) - 1);
      if (counted >> kHalf != 0) after = min(after, k + __ffs(int(counted >> kHalf)) - 1);
    }
    return {before, max(before, rows - after)};
  }
};

/// Calls `body(op)` with the call's operation. `MayBeUsual` says whether the strategy has that reader.
template <bool MayBeUsual = true, bool MayBeStats = true, class Body>
void with_loss(const LossLaunch& call, Body body) {
  const LossProblem& problem = call.loss.classes;
  with_element_type(problem.array[kLogits].dtype, [&](auto type) {
    using T = decltype(type);
    const auto with_reader = [&](auto stats) {
      if constexpr (MayBeUsual) {
        if (call.plan.reader == Reader::usual) return body(Loss<T, Reader::usual, stats>(call));
      }
      body(Loss<T, Reader::general, stats>(call));
    };
    if constexpr (MayBeStats) {
      if (problem.task == Task::token_stats) return with_reader(std::true_type{});
    }
    with_reader(std::false_type{});
  });
}

}  // namespace softly::cuda::losses
