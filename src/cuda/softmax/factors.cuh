// The multipliers that apply the scale, the softcap and the bias to a row's elements, and to its gradient.
#pragma once

#include <softly/detail/scale.hpp>

#include "core/problem.hpp"
#include "cuda/rows/plan.hpp"
#include "cuda/rows/softcap.cuh"

namespace softly::cuda {

/// A "held logit" is what a kernel keeps in place of z. With softcap or a bias the contract lets z be
/// rounded, and the held logit is z / 4, so that the sum of two finite terms with ordinary scales cannot
/// overflow. Otherwise it is x with at most its sign changed, and the scale waits until the maximum has been
/// subtracted.
constexpr double kQuarter = 0.25;

/// With these, the held logit of an element e with a bias b is e * x + b * bias. A softcap comes first, and
/// applies the scale itself.
template <class W>
struct Factors {
  detail::Scale<W> gap;  // turns a difference of held logits into one of z
  Softcap<W> softcap;
  W x;
  W bias;
  W gradient;       // the scale's shrink * slope, which multiplies every gradient
  W rare_gradient;  // its sign * boost, which only the general reader has; NaN if a scale is not finite
  bool ordinary;    // the formula is right even for infinities, and cannot overflow

  template <class Problem>
  SOFTLY_INLINE Factors(const Problem& problem, double scale, double bias_scale)
      : softcap(problem.softcap, scale, kQuarter) {
    const auto split = detail::split_scale<W>(scale);
    const bool caps = problem.softcap > 0;
    const bool rounds = caps || problem.has(core::kBias);
    const bool scales_gradient = problem.pass == core::Pass::gradient;
    gap = rounds ? detail::split_scale<W>(1 / kQuarter) : split;
    x = caps ? 1 : rounds ? saturate<W>(scale * kQuarter) : split.sign;
    bias = saturate<W>(bias_scale * kQuarter);
    gradient = scales_gradient ? split.shrink * split.slope : 1;
    rare_gradient = scales_gradient ? split.sign * split.boost : 1;
    if (!(fabs(scale) <= DBL_MAX && fabs(bias_scale) <= DBL_MAX)) rare_gradient = kNan<W>;
    const bool small = caps ? problem.softcap <= -kLowest<W> : x > 0 && scale <= kLargestOrdinaryScale;
    ordinary = problem.has(core::kBias) ? small && bias > 0 && bias_scale <= kLargestOrdinaryScale : x == 1;
  }

  /// Whether a scale is not finite, which spoils its row.
  [[nodiscard]] SOFTLY_DEVICE bool bad() const { return isnan(rare_gradient); }

  /// The formula for factors that need not be `ordinary`: it clamps an overflow, and lets infinities pass
  /// whatever the scales' signs.
  [[nodiscard]] SOFTLY_DEVICE W guarded(W element, W added) const {
    const W sum = fmin(fmax(fma(added, bias, element * x), kLowest<W>), -kLowest<W>);
    return isfinite(element) && isfinite(added) ? sum : element + added;
  }
};

}  // namespace softly::cuda
