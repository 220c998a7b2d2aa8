// The four element types, with conversions that share no code with the library.
#pragma once

#include <softly/softly.hpp>

#include <cstdint>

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

/// Rounds once, to nearest even.
Bits encode(Dtype dtype, double value);
double decode(Dtype dtype, Bits bits);

inline double largest(Dtype dtype) { return decode(dtype, format_of(dtype).infinity() - 1); }

/// The distance between the type's numbers near `value`; beyond its range, that of its largest ones.
double spacing(Dtype dtype, double value);

/// Calls `function` with a zero of the unsigned type that is as wide as an element.
template <class Function>
void with_word(Dtype dtype, Function function) {
  switch (format_of(dtype).bytes) {
    case 2: return function(uint16_t{});
    case 4: return function(uint32_t{});
    default: return function(uint64_t{});
  }
}

}  // namespace softly::test
