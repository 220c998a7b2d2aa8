// The four float types, with conversions that share no code with the library.
#pragma once

#include <softly/softmax.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace softly::test {

/// An element's encoding, in the low bits.
using Bits = uint64_t;

struct Format {
  const char* name;
  int bytes;
  int fraction_bits;
  int max_exponent;  // also the exponent's bias

  [[nodiscard]] constexpr Bits sign() const { return Bits{1} << (8 * bytes - 1); }
  [[nodiscard]] constexpr Bits infinity() const { return Bits(2 * max_exponent + 1) << fraction_bits; }
  [[nodiscard]] constexpr bool is_nan(Bits bits) const { return (bits & ~sign()) > infinity(); }
};

constexpr Format format_of(Dtype dtype) {
  if (dtype == Dtype::f16) return {"f16", 2, 10, 15};
  if (dtype == Dtype::bf16) return {"bf16", 2, 7, 127};
  return dtype == Dtype::f32 ? Format{"f32", 4, 23, 127} : Format{"f64", 8, 52, 1023};
}

/// 2^exponent, for the exponent of a normal double.
inline double power_of_two(int exponent) { return std::bit_cast<double>(Bits(exponent + 1023) << 52); }

/// The exponent with which `format` holds `value`. Subnormal numbers share the least.
inline int exponent_in(const Format& format, double value) {
  const int exponent = int(std::bit_cast<Bits>(value) >> 52 & 0x7ff) - 1023;
  return std::clamp(exponent, 1 - format.max_exponent, format.max_exponent);
}

/// Rounds once, to nearest even.
inline Bits encode(Dtype dtype, double value) {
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

inline double decode(Dtype dtype, Bits bits) {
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

inline double largest(Dtype dtype) { return decode(dtype, format_of(dtype).infinity() - 1); }

/// The distance between the type's numbers near `value`; beyond its range, that of its largest ones.
inline double spacing(Dtype dtype, double value) {
  const Format format = format_of(dtype);
  return power_of_two(exponent_in(format, value)) * power_of_two(-format.fraction_bits);
}

/// The unsigned type that is as wide as an element.
template <Dtype kType>
using Word = std::conditional_t<kType == Dtype::f64, uint64_t,
                                std::conditional_t<kType == Dtype::f32, uint32_t, uint16_t>>;

/// Calls `function.operator()<dtype>()`. Loops over elements are several times quicker with a constant type.
template <class Function>
void with_type(Dtype dtype, Function function) {
  switch (dtype) {
    case Dtype::f16: return function.template operator()<Dtype::f16>();
    case Dtype::bf16: return function.template operator()<Dtype::bf16>();
    case Dtype::f32: return function.template operator()<Dtype::f32>();
    default: return function.template operator()<Dtype::f64>();
  }
}

}  // namespace softly::test
