// Numbers by their bits. A driver may assume that no float is NaN or infinite, flush subnormal ones, and round
// conversions either way, so all of that is done in integers. A uint here holds the bits of an f32.

const uint kSign = 0x80000000u;
const uint kInfinity = 0x7f800000u;
const uint kMinusInfinity = kSign | kInfinity;
const uint kNan = 0x7fc00000u;
const uint kLargest = kInfinity - 1;

uint bits_of(float value) { return floatBitsToUint(value); }
float float_of(uint bits) { return uintBitsToFloat(bits); }
uint magnitude(uint bits) { return bits & ~kSign; }
bool is_finite(uint bits) { return magnitude(bits) < kInfinity; }
bool is_nan(uint bits) { return magnitude(bits) > kInfinity; }

// Holds a magnitude to `most`.
uint saturate(uint bits, uint most) { return (bits & kSign) | min(magnitude(bits), most); }

// Maps numbers to signed integers of the same order, and back. kNan lies above +inf.
uint flip_negative(uint bits) { return bits ^ (uint(int(bits) >> 31) >> 1); }

// Neither may be a NaN other than kNan.
uint larger(uint a, uint b) { return int(flip_negative(a)) > int(flip_negative(b)) ? a : b; }

// fraction * 2^exponent: an f32's precision with any range. The fraction is 0, or from 2^-2 to 2^60 in size.
struct Wide {
  float fraction;
  int exponent;
};

// Exact for every finite number.
Wide widen(uint bits) {
  const int exponent = int(magnitude(bits) >> 23);
  const float whole = float((bits & 0x7fffffu) | (exponent > 0 ? 0x800000u : 0u));
  return Wide(float_of(bits_of(whole) | (bits & kSign)), max(exponent, 1) - 150);
}

// 0 below the normal numbers, and infinite above them.
uint narrow(Wide value) {
  const uint bits = bits_of(value.fraction);
  const int exponent = int(magnitude(bits) >> 23) + value.exponent;
  const uint size = exponent >= 255 ? kInfinity : (bits & 0x7fffffu) | uint(exponent) << 23;
  return (bits & kSign) | (magnitude(bits) == 0 || exponent <= 0 ? 0u : size);
}

Wide shift(Wide value, int places) { return Wide(value.fraction, value.exponent + places); }

Wide times(Wide a, Wide b) {
  precise float product = a.fraction * b.fraction;
  return Wide(product, a.exponent + b.exponent);
}

Wide minus(Wide a, Wide b) {
  const int exponent = max(a.exponent, b.exponent);
  precise float difference = float_of(narrow(shift(a, -exponent))) - float_of(narrow(shift(b, -exponent)));
  return Wide(difference, exponent);
}

// A finite f64, from its low and high words, rounded.
Wide widen_f64(uvec2 words) {
  const float whole = float(kSign | words.y << 11 | words.x >> 21);
  return Wide(float_of(bits_of(whole) | (words.y & kSign)), int(magnitude(words.y) >> 20) - 1023 - 31);
}

// A finite f64 stays finite.
uint decode_f64(uvec2 words) {
  if (magnitude(words.y) < 0x7ff00000u) return saturate(narrow(widen_f64(words)), kLargest);
  return (words.y << 12 | words.x) == 0 ? (words.y & kSign) | kInfinity : kNan;
}

uint decode_f16(uint element) {
  const uint size = element & 0x7fffu;
  const uint normal = (size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u);
  return (element & 0x8000u) << 16 | (size < 0x400u ? bits_of(float(size) * exp2(-24.)) : normal);
}

// For f16, bf16 and f32.
uint decode(uint type, uint element) {
  return type == kF32 ? element : type == kBf16 ? element << 16 : decode_f16(element);
}

// Drops the low `places` bits, to nearest even.
uint round_off(uint bits, uint places) {
  return (bits + (1u << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

uint encode_f16(uint bits) {
  const uint size = magnitude(bits);
  const uint normal = size > kInfinity ? 0x7e00u : min(round_off(size - 0x38000000u, 13), 0x7c00u);
  return (bits >> 16 & 0x8000u) | (size < 0x38800000u ? uint(roundEven(float_of(size) * exp2(24.))) : normal);
}

// The only NaN that it takes is kNan.
uint encode(uint type, uint bits) {
  return type == kF32 ? bits : type == kBf16 ? round_off(bits, 16) : encode_f16(bits);
}
