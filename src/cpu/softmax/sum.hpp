// The operation that sums each row, from which come the gradients of the bias and the sink.
#pragma once

#include "cpu/rows/factor.hpp"
#include "cpu/rows/gradients.hpp"

namespace softly::cpu::SOFTLY_ISA {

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

}  // namespace softly::cpu::SOFTLY_ISA
