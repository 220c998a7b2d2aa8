// The operations that add up pairs of elements: the gradients that start from a result, and plain sums. They
// give the strategies what operations.hpp lists, but need no maximum.
#pragma once

#include "cpu/kernels/factor.hpp"
#include "cpu/kernels/staging.hpp"
#include "cpu/needs.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// An excluded pair is staged as (kExcluded, 0). It adds nothing to a total, and no result y is that large.
template <class W>
constexpr W kExcluded = -Format<W>::kLowest;

/// The sum of each pair's product, or of its second element alone.
template <class Real>
class Total {
 public:
  using W = Real;
  using V = Vec<W>;
  using Pair = Bundle<W, 2>;
  using Sums = Bundle<W, 1>;
  static constexpr bool kNeedsMax = false;
  static constexpr bool kKeepsTerms = false;
  static constexpr bool kPerRow = false;

  struct Summary {
    V max;  // unused
    Sums sums;
  };

  explicit Total(bool multiplies) : multiplies_(multiplies) {}

  [[nodiscard]] SOFTLY_INLINE Sums terms(const Pair& pair, V /*max*/) const {
    return {multiplies_ ? pair.at[0] * pair.at[1] : pair.at[1]};
  }

  [[nodiscard]] SOFTLY_INLINE Summary merge(const Summary& a, const Summary& b) const {
    return {V{}, a.sums + b.sums};
  }

 protected:
  bool multiplies_;
};

template <class W>
class Sum : public Total<W> {
 public:
  static constexpr bool kReduces = true;

  explicit Sum(const core::Problem& problem)
      : Total<W>(problem.has(core::kScale)), scale_(factor<W>(problem.scale)) {}

  [[nodiscard]] SOFTLY_INLINE Vec<W> result(const typename Total<W>::Summary& row) const {
    return times(row.sums.at[0], splat_each(scale_));
  }

 private:
  Scalars<W, 2> scale_;
};

/// Its pairs are (y, dy). Memory is what it waits for, so one kernel serves softmax and log_softmax.
template <class W>
class Gradient : public Total<W> {
 public:
  using Ending = Bundle<W, 1>;  // the total
  static constexpr bool kReduces = false;

  explicit Gradient(const core::Problem& problem)
      : Total<W>(problem.operation == Operation::softmax),
        scale_(finishes_gradient(problem) ? 1 : W(problem.scale)),
        mark_(excludes(problem) ? kExcluded<W> : kNan<W>) {}

  [[nodiscard]] SOFTLY_INLINE Ending ending(const typename Total<W>::Summary& row) const { return row.sums; }

  [[nodiscard]] SOFTLY_INLINE Vec<W> result(const Ending& total, const typename Total<W>::Pair& pair) const {
    const auto [y, dy] = pair.at;
    const Vec<W> dz =
        this->multiplies_ ? y * (dy - total.at[0]) : multiply_add(exp2(y * kLog2e<W>), -total.at[0], dy);
    return y == mark_ ? Vec<W>{} : dz * scale_;
  }

 private:
  W scale_;
  W mark_;  // equal to nothing if nothing is excluded
};

/// Writes a gradient's totals if they are wanted. Lane 0 is `row`, and `rows` counts those from it on.
template <class Op>
SOFTLY_INLINE void record_totals(const core::Problem& problem, int64_t row, int64_t rows,
                                 const typename Op::Summary& summary) {
  using W = typename Op::W;
  if constexpr (std::is_same_v<Op, Gradient<W>>) {
    if (!problem.has(core::kTotal)) return;
    W totals[kLanes<W>];
    store(totals, Whole{}, summary.sums.at[0]);
    scatter_per_row(problem, core::kTotal, row, smaller<int64_t>(rows, kLanes<W>), totals);
  }
}

}  // namespace softly::cpu::SOFTLY_ISA
