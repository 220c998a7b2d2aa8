// The log-probabilities that the sampler reports, from the reduction of log_softmax itself.
#pragma once

#include "cpu/rows/merge_tree.hpp"
#include "cpu/rows/operations.hpp"
#include "cpu/rows/pieces.hpp"
#include "cpu/runtime/float_mode.hpp"
#include "cpu/sampling/row.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// The log_softmax of z / temperature, over the tokens from some key up or over all. With all, and a
/// temperature of 1, it has the bits of softly_log_softmax: the pieces and the floating-point mode are the
/// same.
///
/// The integer weights would not do, as they drop whatever lies 28 temperatures below the maximum.
class LogProbabilities {
 public:
  static constexpr RankKey kAll = 0;

  LogProbabilities(const Row& row, float temperature, RankKey least)
      : op_(with_scale(kNoOptions, 1.0 / temperature)),
        sign_(detail::split_scale<float>(1.0 / temperature).sign),
        least_(least) {
    Op::State levels[detail::kIdBits];
    const MergeTree<Op> tree{levels};
    const int32_t pieces = core::ceil_div(row.length(), kLength);
    for (int32_t piece = 0; piece < pieces; ++piece) {
      const int32_t count = smaller(kLength, row.length() - piece * kLength);
      alignas(kCacheLine) float kept[kLength];
      const bool as_read = least == kAll && sign_ == 1;
      if (!as_read) copy_kept(row, piece * kLength, count, kept);
      add_piece(tree, piece, as_read ? row.read(piece * kLength, count) : kept, count);
    }
    finish(tree, pieces);
  }

  /// Turns the z of `count` tokens into their log-probabilities. `values` ends in a whole vector.
  void convert(const int32_t* ids, float* values, int32_t count) const {
    for (int32_t i = 0; i < count; ++i) {
      values[i] = detail::rank_key(values[i], ids[i]) >= least_ ? values[i] * sign_ : kMinusInfinity;
    }
    const FloatMode mode(Subnormals::flush);
    for (int32_t i = 0; i < count; i += kWidth) {
      store(values + i, Whole{}, op_.result(ending_, load(values + i, Whole{})));
    }
  }

 private:
  using Op = LogSoftmax<float>;
  static constexpr int32_t kLength = tuning::kPieceVectors * kWidth;  // a piece here is log_softmax's
  static_assert(kTileLength % kLength == 0 && kLength % kPieceLength == 0);

  static Op with_scale(core::RowProblem problem, double scale) {
    problem.scale = scale;
    return Op(problem);
  }

  void copy_kept(const Row& row, int32_t first, int32_t count, float* to) const {
    const Threshold threshold(larger(least_, detail::kLeastKey));
    for (int32_t i = 0; i < count; i += kPieceLength)
      threshold.filter((first + i) / kPieceLength, row.read(first + i, kPieceLength), to + i);
    for (int32_t i = 0; sign_ != 1 && i < count; ++i) to[i] *= sign_;
  }

  // Only the reduction may flush, since staging in that mode would change z.

  [[gnu::flatten, gnu::noinline]] void add_piece(MergeTree<Op> tree, int32_t piece, const float* z,
                                                 int32_t count) const {
    const FloatMode mode(Subnormals::flush);
    tree.add(op_, piece, reduce_piece(op_, Along<float>{}, Lines<const float>{z, 0}, count, Nowhere{}));
  }

  [[gnu::noinline]] void finish(MergeTree<Op> tree, int32_t pieces) {
    const FloatMode mode(Subnormals::flush);
    ending_ = op_.ending(tree.total(op_, pieces));
  }

  Op op_;
  float sign_;  // the factor of 1 / temperature that comes before the operation; 1 unless that is tiny
  RankKey least_;
  Op::Ending ending_{};
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
