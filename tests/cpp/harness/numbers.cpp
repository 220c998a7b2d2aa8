#include "numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace softly::test {
namespace {

/// 2^exponent, for the exponent of a normal double.
double power_of_two(int exponent) { return std::bit_cast<double>(Bits(exponent + 1023) << 52); }

/// The exponent with which `format` holds `value`. Subnormal numbers share the least.
int exponent_in(const Format& format, double value) {
  const int exponent = int(std::bit_cast<Bits>(value) >> 52 & 0x7ff) - 1023;
  return std::clamp(exponent, 1 - format.max_exponent, format.max_exponent);
}

}  // namespace

Bits encode(Dtype dtype, double value) {
  if (dtype == Dtype::f64) return std::bit_cast<Bits>(value);
  const Format format = format_of(dtype);
  if (std::isnan(value)) return format.sign() - 1;
  const Bits sign = std::signbit(value) ? format.sign() : 0;
  if (std::abs(value) >= power_of_two(format.max_exponent + 1)) return sign | format.infinity();
  // The significand's leading one, and any carry from rounding, add to the exponent field.
  const int exponent = exponent_in(format, value);
  const auto significand = Bits(std::rint(std::abs(value) * power_of_two(format.fraction_bits - exponent)));
  return sign | ((Bits(exponent + format.max_exponent - 1) << format.fraction_bits) + significand);
}

double decode(Dtype dtype, Bits bits) {
  if (dtype == Dtype::f64) return std::bit_cast<double>(bits);
  const Format format = format_of(dtype);
  if (format.is_nan(bits)) return NAN;
  const Bits rest = bits & ~format.sign();
  const int field = std::max(int(rest >> format.fraction_bits), 1);
  const auto significand = int64_t(rest - (Bits(field - 1) << format.fraction_bits));
  const double magnitude =
      rest == format.infinity()
          ? INFINITY
          : double(significand) * power_of_two(field - format.max_exponent - format.fraction_bits);
  return std::bit_cast<double>(std::bit_cast<Bits>(magnitude) | Bits{bits != rest} << 63);
}

double spacing(Dtype dtype, double value) {
  const Format format = format_of(dtype);
  return power_of_two(exponent_in(format, value)) * power_of_two(-format.fraction_bits);
}

}  // namespace softly::test
