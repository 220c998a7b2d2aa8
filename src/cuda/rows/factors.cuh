// The multipliers that apply the scale, the softcap and the bias to a row's elements, and to its gradient.
#pragma once

#include <softly/detail/scale.hpp>

#include "core/problem.hpp"
#include "cuda/rows/lanes.cuh"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {

/// A "held logit" is what a kernel keeps in place of z. With softcap, a bias or a sink the contract lets z be
/// rounded, and the held logit is z / 4, so that the sum of two finite terms with ordinary scales cannot
/// overflow. Otherwise it is x with at most its sign changed, and the scale waits until the maximum has been
/// subtracted.
constexpr double kQuarter = 0.25;

/// Clamps a finite value to the working type's range.
template <class W>
SOFTLY_INLINE W saturate(double value) {
  return W(value < kLowest<W> ? kLowest<W> : value > -kLowest<W> ? -kLowest<W> : value);
}

/// With these, the held logit of an element e with a bias b is
///
///     e * x + b * bias                without softcap
///     cap * tanh(e * x) + b * bias    with it
template <class W>
struct Factors {
  detail::Scale<W> gap;  // turns a difference of held logits into one of z
  W x;                   // the element's multiplier
  W cap;
  W bias;
  W gradient;       // the scale's shrink * slope, which multiplies every gradient
  W rare_gradient;  // its sign * boost, which is 1 for the plain reader; NaN if a scale is not finite
  bool rounds;      // the held logit is z / 4
  bool caps;
  bool ordinary;  // the first formula applies, is right even for infinities, and cannot overflow

  SOFTLY_INLINE Factors(const core::Settings& settings, bool rounds, double scale, double bias_scale)
      : rounds(rounds), caps(settings.softcap > 0) {
    const auto split = detail::split_scale<W>(scale);
    const bool scales_gradient = settings.pass == core::Pass::gradient;
    gap = rounds ? detail::split_scale<W>(1 / kQuarter) : split;
    x = rounds ? saturate<W>(caps ? scale / settings.softcap : scale * kQuarter) : split.sign;
    cap = saturate<W>(settings.softcap * kQuarter);
    bias = saturate<W>(bias_scale * kQuarter);
    gradient = scales_gradient ? split.shrink * split.slope : 1;
    rare_gradient = scales_gradient ? split.sign * split.boost : 1;
    if (!(fabs(scale) <= DBL_MAX && fabs(bias_scale) <= DBL_MAX)) rare_gradient = kNan<W>;
    ordinary = rounds ? !caps && x > 0 && scale <= kLargestOrdinaryScale && bias > 0 &&
                            bias_scale <= kLargestOrdinaryScale
                      : x == 1;
  }

  /// Whether a scale is not finite, which spoils its row.
  [[nodiscard]] SOFTLY_DEVICE bool bad() const { return isnan(rare_gradient); }

  /// The softcap's derivative at an element: 1 - tanh(element * x)^2, or 0 at an infinity.
  [[nodiscard]] SOFTLY_DEVICE W cap_slope(W element) const {
    const W capped = tanh(element * x);
    return isinf(element) ? 0 : fma(-capped, capped, W(1));
  }
};

/// The held logits for Factors that need not be `ordinary`: it applies the softcap, clamps an overflow, and
/// lets infinities pass whatever the scales' signs. For ordinary ones it gives the bits of the simple
/// formula. It is long and seldom needed, so it is not inlined.
template <class W, int N>
__device__ __noinline__ Values<W, N> guarded_logits(Values<W, N> elements, Values<W, N> added, W x, W bias,
                                                    W cap, bool caps) {
  return generate<N>([&](int i) {
    const bool capped_infinity = caps && elements[i] == kInfinity<W>;
    const W element = capped_infinity ? 0 : elements[i];
    const W scaled = capped_infinity ? cap : caps ? cap * tanh(element * x) : element * x;
    const W sum = fmin(fmax(fma(added[i], bias, scaled), kLowest<W>), -kLowest<W>);
    return isfinite(element) && isfinite(added[i]) ? sum : element + added[i];
  });
}

}  // namespace softly::cuda
