// The gradients of softmax and log_softmax, from their results. They are operations as operations.hpp
// describes them, but read pairs of elements and need no maximum.
#pragma once

#include "cpu/rows/needs.hpp"
#include "cpu/simd/math.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// An excluded pair is staged as (kExcluded, 0). It adds nothing to a total, and no result y is that large.
template <class W>
constexpr W kExcluded = -Format<W>::kLowest;

/// The base of the operations whose state is one plain sum.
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

/// Reads pairs of a result y and its gradient dy, and gives scale * dz, where
///
///     softmax:             dz = y * (dy - total),     total = the sum of y * dy
///     log_softmax (kLog):  dz = dy - exp(y) * total,  total = the sum of dy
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
  W mark_;  // the y of an excluded pair; NaN, which equals no y, if none is excluded
};

}  // namespace softly::cpu::SOFTLY_ISA
