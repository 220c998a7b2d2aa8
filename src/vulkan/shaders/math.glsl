// The elementary functions that the kernel needs, each with its error and its range. Vulkan's own promise too
// little: exp2 loses 2 ulp for each unit of its argument, and log and tanh have no relative accuracy near 0.

const float kLog2e = 1.4426950408889634;

// Weights are this much too large, so that none is subnormal: a row of subnormal weights can have a normal sum,
// which a logarithm near 0 shows.
const float kPrescale = exp2(64.);

// The binades from kPrescale down to the exponent of 0. It is kWeightBinades in parameters.hpp.
const float kBinades = 191;

// kPrescale * 2^(a * b), for a product from -kBinades to 0, within 4 ulp after any rounding of that product. Near
// -kBinades it is exactly 0.
float prescaled_power(float a, float b) {
  const float kRounder = 1.5 * exp2(23.) + kBinades;  // adding it leaves a float's exponent in the low bits
  precise float rounded = fma(a, b, kRounder);
  precise float fraction = fma(a, b, kRounder - rounded);
  precise float power = exp2(fraction) * float_of(bits_of(rounded) << 23);
  return power;
}

// kPrescale * exp(-gap) for any gap >= 0.
float weight_of(uint gap) { return prescaled_power(float_of(min(gap, bits_of(kBinades / kLog2e))), -kLog2e); }

// log(1 + x) within 5 ulp, for x >= 0. With 1 + x = 2^k * (1 + f), it is k * log(2) + 2 * atanh(f / (2 + f)).
float log_one_plus(float x) {
  precise float sum = 1 + x;
  const uint k = (bits_of(sum) - bits_of(0.70710678)) >> 23;
  precise float f = k == 0 ? x : float_of(bits_of(sum) - (k << 23)) - 1;
  precise float t = f / (1 + 0.5 * f);
  precise float t2 = t * t;
  precise float series = fma(fma(fma(1. / 2304, t2, 1. / 448), t2, 1. / 80), t2, 1. / 12);
  precise float result = fma(float(k), 0.69314718, fma(series * t2, t, t));
  return result;
}

// tanh(y) / y within 1 ulp, for y in [0, 1]: a Chebyshev fit in y^2.
float tanh_ratio(float y) {
  const float kFit[] = {-0.000369615242, 0.00234149257, -0.00800303556, 0.021526916,
                        -0.0538944826,   0.133325994,   -0.333333105,   1.};
  precise float square = y * y;
  precise float fit = kFit[0];
  [[unroll]] for (int i = 1; i < kFit.length(); ++i) fit = fma(fit, square, kFit[i]);
  return fit;
}

// tanh(y) within 4 ulp, for y in [1, 10].
float large_tanh(float y) {
  precise float result = 1 - 2 / (exp2(y * (2 * kLog2e)) + 1);
  return result;
}
