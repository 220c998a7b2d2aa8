// The exponential, the logarithm and tanh, on vectors. Errors are relative, in units of the type's epsilon.
#pragma once

#include <cfloat>

#include "cpu/simd/vector.hpp"

namespace softly::cpu::SOFTLY_ISA {

template <class W>
struct Format;

// kExp2 and kExp2FromZero are the minimax polynomials for 2^f on [-1/2, 1/2] and on [0, 1], among those that
// give exactly 1 at 0. The constant term comes first.
template <>
struct Format<float> {
  static constexpr int kFractionBits = 23;
  static constexpr int kBias = 127;
  static constexpr float kLowest = -FLT_MAX;
  static constexpr int kAtanhTerms = 5;
  static constexpr int kTanhTerms = 6;
  static constexpr float kExp2[] = {1, 0.693147F, 0.24022242F, 0.05550734F, 0.009671519F, 0.0013264732F};
  static constexpr float kExp2FromZero[] = {
      1, 0.6931513F, 0.24016444F, 0.055799913F, 0.009017031F, 0.0018671299F};
};

template <>
struct Format<double> {
  static constexpr int kFractionBits = 52;
  static constexpr int kBias = 1023;
  static constexpr double kLowest = -DBL_MAX;
  static constexpr int kAtanhTerms = 10;
  static constexpr int kTanhTerms = 10;
  static constexpr double kExp2[] = {1,
                                     0.6931471805599492,
                                     0.240226506959091,
                                     0.05550410866448174,
                                     0.009618129107983164,
                                     0.001333355822581417,
                                     0.00015403529994247378,
                                     1.525265941922975e-05,
                                     1.3215653578701142e-06,
                                     1.0208324687295523e-07,
                                     7.038184696677168e-09};
  static constexpr double kExp2FromZero[] = {1,
                                             0.693147180559909,
                                             0.2402265069609467,
                                             0.05550410863258569,
                                             0.009618129384464843,
                                             0.0013333544569866197,
                                             0.00015403939741055113,
                                             1.524489576362381e-05,
                                             1.3310800907304247e-06,
                                             9.469651551660053e-08,
                                             9.935326296205988e-09};
};

template <class W>
constexpr W kInfinity = __builtin_inff();
template <class W>
constexpr W kNan = __builtin_nanf("");

template <class W>
constexpr W kLog2e = W(1.4426950408889634);

/// Turns an infinity into the finite number nearest to it. NaN stays.
template <class V>
SOFTLY_INLINE V saturate(V v) {
  const V lowest = splat(Format<LaneOf<V>>::kLowest);
  return lesser(-lowest, larger(lowest, v));
}
SOFTLY_INLINE double saturate(double value) { return lesser(DBL_MAX, larger(-DBL_MAX, value)); }

/// Adding this to a small number rounds it to an integer, and leaves that integer plus the exponent's bias in
/// the sum's low bits.
template <class W>
constexpr W kRounder = W(uint64_t{3} << (Format<W>::kFractionBits - 1)) + Format<W>::kBias;

/// 2^(t + kOffset), by the range reduction t = n + f with n an integer: 2^n is built in the exponent's bits,
/// and a polynomial gives 2^f. In base 2 the reduction is exact, so it needs no Cody-Waite splitting.
///
/// polynomial(f, from_zero, k) is 2^(f + k), for f in [0, 1] if `from_zero`, and else in [-1/2, 1/2].
template <int kOffset, class V, class Polynomial>
SOFTLY_INLINE V power_of_two(V t, Polynomial polynomial) {
  using W = LaneOf<V>;
  constexpr W kOffsetRounder = kRounder<W> + kOffset;
  t = larger(splat<W>(-Format<W>::kBias - kOffset), t);  // a biased exponent of 0 makes the power 0
  const V whole = t + kOffsetRounder;
  return polynomial(t - (whole - kOffsetRounder), false, 0) * V(Bits<V>(whole) << Format<W>::kFractionBits);
}

/// 2^(t + kOffset) for t <= 0 or NaN, by Horner's rule, with an error under 2.5. It is exact at 0 and -inf. A
/// subnormal result may be 0.
template <int kOffset = 0, class V>
SOFTLY_INLINE V exp2(V t) {
  using W = LaneOf<V>;
  return power_of_two<kOffset>(t, [](V fraction, bool from_zero, int offset) __attribute__((always_inline)) {
    const auto& coefficients = from_zero ? Format<W>::kExp2FromZero : Format<W>::kExp2;
    constexpr int kDegree = std::extent_v<decltype(Format<W>::kExp2)> - 1;
    const W factor = W(uint64_t{1} << offset);
    V sum = splat(coefficients[kDegree] * factor);
#pragma GCC unroll 16
    for (int k = kDegree - 1; k >= 0; --k) sum = multiply_add(sum, fraction, splat(coefficients[k] * factor));
    return sum;
  });
}

/// log(1 + x) for finite x > -0.29 or NaN, with an error under 3. It is exact at 0. With s the rounded 1 + x,
///
///     log(1 + x) = log(s) + (x - (s - 1)) / s, to first order in the rounding error.
template <class V>
SOFTLY_INLINE V log1p(V x) {
  using W = LaneOf<V>;
  constexpr int kShift = Format<W>::kFractionBits;
  const V sum = x + 1;
  const V lost = (x - (sum - 1)) / sum;  // what rounding the sum took from its logarithm

  // sum = m * 2^k, with m in [sqrt(1/2), sqrt(2)).
  const Bits<V> k = (Bits<V>(sum) - Bits<V>(splat(W(0.7071067811865476)))) >> kShift;
  const V m = V(Bits<V>(sum) - (k << kShift));
  const V exponent = V(Bits<V>(splat(kRounder<W>)) + k) - kRounder<W>;

  // log(m) = 2 atanh(z) = 2z (1 + z^2/3 + z^4/5 + ...), where |z| < 0.172.
  const V z = (m - 1) / (m + 1);
  V series{};
#pragma GCC unroll 16
  for (int n = Format<W>::kAtanhTerms - 1; n >= 0; --n) {
    series = multiply_add(series, z * z, splat(W(2) / W(2 * n + 1)));
  }
  return multiply_add(exponent, splat(W(0.6931471805599453)), multiply_add(z, series, lost));
}

/// log2(x) for a positive normal x, with an error under 4. It is exact at powers of two.
template <class V>
SOFTLY_INLINE V log2(V x) {
  using W = LaneOf<V>;
  constexpr int kShift = Format<W>::kFractionBits;
  const Bits<V> one = Bits<V>(splat(W{1}));
  // x = m * 2^k, with m in [sqrt(1/2), sqrt(2)).
  const Bits<V> biased_k = (Bits<V>(x) + (one - Bits<V>(splat(W(0.7071067811865476))))) >> kShift;
  const V m = V(Bits<V>(x) + one - (biased_k << kShift));
  const V k = V(Bits<V>(splat(kRounder<W> - Format<W>::kBias)) + biased_k) - kRounder<W>;
  return multiply_add(log1p(m - 1), splat(kLog2e<W>), k);
}

/// exp(-2 |t|), of which tanh and its slope are both rational functions.
template <class V>
SOFTLY_INLINE V tanh_decay(V t) {
  return exp2(magnitude(t) * (-2 * kLog2e<LaneOf<V>>));
}

/// c * tanh(t), with an error under 2. It is given z = c * t too, since t underflows beside a huge c.
///
///     |t| < 1:  tanh(t) = t / (1 + t^2 / (3 + t^2 / (5 + ...))), Lambert's continued fraction
///     else:     tanh(|t|) = 1 - 2d / (1 + d), with d = exp(-2 |t|)
template <class V>
SOFTLY_INLINE V scaled_tanh(V t, V c, V z) {
  using W = LaneOf<V>;
  // The continued fraction from its 3 on is numerator / denominator.
  V numerator = splat(W(2 * Format<W>::kTanhTerms - 1));
  V denominator = splat(W(1));
#pragma GCC unroll 16
  for (int odd = 2 * Format<W>::kTanhTerms - 3; odd >= 3; odd -= 2) {
    const V next = multiply_add(numerator, splat(W(odd)), t * t * denominator);
    denominator = numerator;
    numerator = next;
  }
  // Both forms are z or c times 1 - q, with one division. As q is under 1/4, little of its error remains.
  const auto small = magnitude(t) < 1;
  const V decay = tanh_decay(t);
  const V dividend = small ? t * t * denominator : decay + decay;
  const V divisor = small ? numerator + dividend : 1 + decay;
  return (small ? z : t < 0 ? -c : c) * (1 - dividend / divisor);
}

/// The derivative 1 - tanh(t)^2 = 4d / (1 + d)^2, with d = exp(-2 |t|) and an error under 5 + 3 |t|.
template <class V>
SOFTLY_INLINE V tanh_slope(V t) {
  const V decay = tanh_decay(t);
  return 4 * decay / ((1 + decay) * (1 + decay));
}

}  // namespace softly::cpu::SOFTLY_ISA
