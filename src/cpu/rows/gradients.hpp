// The operations that add up pairs of elements: the gradients that start from a result, and plain sums. They
// give the strategies what operations.hpp lists, but need no maximum.
#pragma once

#include "cpu/rows/factor.hpp"
#include "cpu/rows/needs.hpp"
#include "cpu/rows/staging.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// An excluded pair is staged as (kExcluded, 0). It adds nothing to a total, and no result y is that large.
template <class W>
constexpr W kExcluded = -Format<W>::kLowest;

/// What the two have in common.
template <class Real>
class Total {
 public:
  using W = Real;
  using V = Vec<W>;
  using Sums = Bundle<W, 1>;
  static constexpr bool kNeedsMax = false;
  static constexpr bool kKeepsTerms = false;
  static constexpr bool kPerRow = false;

  struct State {
    V max;  // unused
    Sums sums;
  };

  [[nodiscard]] SOFTLY_INLINE State merge(const State& a, const State& b) const {
    return {V{}, a.sums + b.sums};
  }
};

/// Adds up each pair's product, or, without weights, its second element alone.
template <class W>
class Sum : public Total<W> {
 public:
  static constexpr bool kOneResult = true;

  explicit Sum(const core::RowProblem& problem)
      : weighted_(problem.has(core::kScale)), scale_(factor<W>(problem.scale)) {}

  [[nodiscard]] SOFTLY_INLINE Bundle<W, 1> terms(const Bundle<W, 2>& pair, Vec<W> /*max*/) const {
    return {weighted_ ? pair.at[0] * pair.at[1] : pair.at[1]};
  }

  [[nodiscard]] SOFTLY_INLINE Vec<W> result(const typename Total<W>::State& row) const {
    return times(row.sums.at[0], splat_each(scale_));
  }

 private:
  bool weighted_;
  Scalars<W, 2> scale_;
};

/// Of softmax, or with kLog of log_softmax. Its pairs are (y, dy).
template <class W, bool kLog>
class Gradient : public Total<W> {
 public:
  using Ending = Bundle<W, 1>;  // the total
  static constexpr bool kOneResult = false;

  explicit Gradient(const core::RowProblem& problem)
      : scale_(finishes_gradient(problem) ? 1 : W(problem.scale)),
        mark_(excludes(problem) ? kExcluded<W> : kNan<W>) {}

  [[nodiscard]] SOFTLY_INLINE Bundle<W, 1> terms(const Bundle<W, 2>& pair, Vec<W> /*max*/) const {
    return {kLog ? pair.at[1] : pair.at[0] * pair.at[1]};
  }

  [[nodiscard]] SOFTLY_INLINE Ending ending(const typename Total<W>::State& row) const { return row.sums; }

  [[nodiscard]] SOFTLY_INLINE Vec<W> result(const Ending& total, const Bundle<W, 2>& pair) const {
    const auto [y, dy] = pair.at;
    const Vec<W> dz = kLog ? multiply_add(exp2(y * kLog2e<W>), -total.at[0], dy) : y * (dy - total.at[0]);
    return y == mark_ ? Vec<W>{} : dz * scale_;
  }

 private:
  W scale_;
  W mark_;  // equal to nothing if nothing is excluded
};

/// Writes a gradient's totals if they are wanted. Lane 0 is `row`, and `rows` counts those from it on.
template <class Op>
SOFTLY_INLINE void record_totals(const core::RowProblem& problem, int64_t row, int64_t rows,
                                 const typename Op::State& state) {
  using W = typename Op::W;
  if constexpr (!Op::kNeedsMax && !Op::kOneResult) {
    if (!problem.has(core::kTotal)) return;
    W totals[kLanes<W>];
    store(totals, Whole{}, state.sums.at[0]);
    scatter_per_row(problem, core::kTotal, row, smaller<int64_t>(rows, kLanes<W>), totals);
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
