// The numbers that turn a row's elements into logits, and its logits' gradient into its elements'.
#pragma once

#include <softly/detail/scale.hpp>

#include "core/problem.hpp"
#include "cuda/rows/lanes.cuh"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {

/// With softcap, a bias or a sink, the contract lets z be rounded, and kernels hold a quarter of it: the sum
/// of two finite terms with ordinary scales then cannot overflow. Otherwise they hold x, with at most its
/// sign changed.
constexpr double kQuarter = 0.25;

/// A finite value, held to the working type's range.
template <class W>
SOFTLY_INLINE W saturate(double value) {
  return W(value < kLowest<W> ? kLowest<W> : value > -kLowest<W> ? -kLowest<W> : value);
}

template <class W>
struct Factors {
  detail::Scale<W> gap;  // from differences of held logits to differences of z
  W x;                   // multiplies x, inside the tanh if there is one
  W cap;                 // multiplies the tanh
  W bias;
  W gradient;       // the scale's ordinary part, which multiplies a gradient
  W rare_gradient;  // and the rest, which is 1 in the plain form; NaN for a bad scale
  bool rounds;
  bool caps;
  bool ordinary;  // x * this->x + bias * this->bias is right even for infinities, and cannot overflow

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

  /// The derivative of the cap at an element.
  [[nodiscard]] SOFTLY_DEVICE W cap_slope(W element) const {
    const W capped = tanh(element * x);
    return isinf(element) ? 0 : fma(-capped, capped, W(1));
  }
};

/// The held logits of any elements, from those Factors. They have the bits of the ordinary formula wherever
/// that holds. It is long and seldom needed, so a kernel keeps one copy.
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
