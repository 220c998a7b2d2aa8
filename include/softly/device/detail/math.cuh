// The elementary functions that the kernels need, each with its error and its range.
#pragma once

#include <cfloat>
#include <cmath>

#include <softly/device/detail/pack.cuh>

namespace softly::detail::device {

template <class W>
constexpr W kInfinity = W(INFINITY);
template <class W>
constexpr W kNan = W(NAN);
template <class W>
constexpr W kLowest = W(sizeof(W) == 4 ? -FLT_MAX : -DBL_MAX);

/// The larger of two values, or a NaN without a sign if either is one.
SOFTLY_DEVICE float larger_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return isnan(a) || isnan(b) ? fabsf(kNan<float>) : fmaxf(a, b);
#endif
}

/// As fma(), but --use_fast_math does not flush its subnormal numbers.
SOFTLY_DEVICE float unflushed_fma(float a, float b, float c) {
  asm("fma.rn.f32 %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c));
  return a;
}

SOFTLY_DEVICE double unflushed_fma(double a, double b, double c) { return fma(a, b, c); }

/// 2^(gap * slope + prescale_log2), for gap <= 0 and a whole prescale_log2 from 0 to 64. It is within 2 ulp
/// after the exponent's rounding, is exact at a gap of 0 or -inf, and may flush subnormal results.
SOFTLY_DEVICE float power_of_two(float gap, float slope, float prescale_log2) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(fmaf(gap, slope, prescale_log2)));
  return result;
}

/// A Chebyshev fit of (2^r - 1) / r on [-1/2, 1/2], highest power first.
static __constant__ double kExp2Fit[] = {0x1.e9d3fe3952179p-32, 0x1.e6063f7217bc6p-28, 0x1.b524fae627834p-24,
                                         0x1.62bfd47773353p-20, 0x1.ffcbfc670dcd4p-17, 0x1.430913096fd9fp-13,
                                         0x1.5d87fe78a5276p-10, 0x1.3b2ab6fba1ddap-7,  0x1.c6b08d704a0c2p-5,
                                         0x1.ebfbdff82c598p-3,  0x1.62e42fefa39efp-1};

/// The same in f64. Unlike exp2() it has no branch and no constants to build, so it takes half the
/// instructions. With n the integer nearest to the exponent and r the remainder, it is
///
///     2^n * (1 + r * fit(r)), or 0 for n < -1022
SOFTLY_DEVICE double power_of_two(double gap, double slope, double prescale_log2) {
  constexpr double kRounder = 0x1.8p52;  // adding it leaves the nearest integer in the low bits
  const double rounded = fma(gap, slope, kRounder + prescale_log2);
  const double r = fma(gap, slope, (kRounder + prescale_log2) - rounded);
  double fit = kExp2Fit[0];
  unrolled<10>([&](int i) { fit = fma(fit, r, kExp2Fit[i + 1]); });
  const double power = __hiloint2double(int(unsigned(__double2loint(rounded) + 1023) << 20), 0);
  return rounded < kRounder - 1022 ? 0 : fma(fit, r, 1.0) * power;
}

/// 1 / x within 1 ulp, for x in [2^-126, 2^126].
SOFTLY_DEVICE float rough_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// 1 / x within a little over half an ulp, for x in [1, 2^126], by one Newton step from the rough guess.
SOFTLY_DEVICE float reciprocal(float x) {
  const float guess = rough_reciprocal(x);
  return fmaf(fmaf(-x, guess, 1), guess, guess);
}

SOFTLY_DEVICE double reciprocal(double x) { return 1 / x; }

/// log(1 + x) within 5 ulp, for x >= 0. It takes half the instructions of log1pf, which on the shortest rows
/// would cost as much as the elements. The hardware logarithm loses its relative accuracy near 1, so a series
/// stands in below x = 0.625. With t = x / (1 + x / 2),
///
///     log(1 + x) = 2 atanh(t / 2) = t + t^3 / 12 + t^5 / 80 + t^7 / 448 + t^9 / 2304 + ...
SOFTLY_DEVICE float log_one_plus(float x) {
  const float t = x * rough_reciprocal(fmaf(x, 0.5F, 1));
  const float t2 = t * t;
  const float series = fmaf(fmaf(fmaf(1.F / 2304, t2, 1.F / 448), t2, 1.F / 80), t2, 1.F / 12);
  float log2;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(log2) : "f"(1 + x));
  return x < 0.625F ? fmaf(series * t2, t, t) : log2 * 0.69314718F;
}

SOFTLY_DEVICE double log_one_plus(double x) { return log1p(x); }

}  // namespace softly::detail::device
