// Classifies, compares and scales floats by their bits. A driver may assume that no float is NaN or infinite,
// flush subnormal ones, and round conversions either way, so all of that is done in integers. A uint here
// holds the bits of an f32.

const uint kSign = 0x80000000u;
const uint kInfinity = 0x7f800000u;
const uint kMinusInfinity = kSign | kInfinity;
const uint kNan = 0x7fc00000u;
const uint kLargest = kInfinity - 1;
const uint kLowest = kSign | kLargest;

uint bits_of(float value) { return floatBitsToUint(value); }
float float_of(uint bits) { return uintBitsToFloat(bits); }
uint magnitude(uint bits) { return bits & ~kSign; }
bool is_finite(uint bits) { return magnitude(bits) < kInfinity; }
bool is_nan(uint bits) { return magnitude(bits) > kInfinity; }

// Clamps a magnitude to `most`.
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
