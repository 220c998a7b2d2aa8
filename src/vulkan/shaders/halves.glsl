// Converts between f32 and the 16-bit types, which lie two to a word. The only NaN that is encoded is kNan.

// Drops the low `places` bits, to nearest even.
uint round_off(uint bits, uint places) {
  return (bits + (1u << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

#ifdef SOFTLY_FLOAT16
// The device promises conversions that round to nearest even, and keep subnormal numbers and special values.
// The host adds the same modes for any widths that the device ties to these (float_modes.hpp).
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4464], 4459, 16);  // DenormPreserve
spirv_execution_mode(capabilities = [4466], 4461, 16);  // SignedZeroInfNanPreserve
spirv_execution_mode(capabilities = [4467], 4462, 16);  // RoundingModeRTE
spirv_execution_mode(capabilities = [4466], 4461, 32);
const bool kKeepsSpecialValues = true;  // in f32 arithmetic too

uvec2 decode_f16_pair(uint word) { return floatBitsToUint(vec2(unpackFloat2x16(word))); }
uint encode_f16_pair(uvec2 bits) { return packFloat2x16(f16vec2(uintBitsToFloat(bits))); }
#else
const bool kKeepsSpecialValues = false;

uint decode_f16(uint element) {
  const uint size = element & 0x7fffu;
  const uint normal = (size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u);
  return (element & 0x8000u) << 16 | (size < 0x400u ? bits_of(float(size) * exp2(-24.)) : normal);
}

uint encode_f16(uint bits) {
  const uint size = magnitude(bits);
  const uint normal = size > kInfinity ? 0x7e00u : min(round_off(size - 0x38000000u, 13), 0x7c00u);
  return (bits >> 16 & 0x8000u) | (size < 0x38800000u ? uint(roundEven(float_of(size) * exp2(24.))) : normal);
}

uvec2 decode_f16_pair(uint word) { return uvec2(decode_f16(word), decode_f16(word >> 16)); }
uint encode_f16_pair(uvec2 bits) { return encode_f16(bits.x) | encode_f16(bits.y) << 16; }
#endif

uvec2 decode_pair(uint type, uint word) {
  return type == kBf16 ? uvec2(word << 16, word & 0xffff0000u) : decode_f16_pair(word);
}

uint encode_pair(uint type, uvec2 bits) {
  return type == kBf16 ? round_off(bits.x, 16) | round_off(bits.y, 16) << 16 : encode_f16_pair(bits);
}

uvec4 decode_pack(uint type, uvec2 words) { return uvec4(decode_pair(type, words.x), decode_pair(type, words.y)); }
uvec2 encode_pack(uint type, uvec4 bits) { return uvec2(encode_pair(type, bits.xy), encode_pair(type, bits.zw)); }

uvec4 split_halves(uvec2 words) { return uvec4(words.x & 0xffffu, words.x >> 16, words.y & 0xffffu, words.y >> 16); }

// These two take f32 as well.
uint decode(uint type, uint element) { return type == kF32 ? element : decode_pair(type, element).x; }
uint encode(uint type, uint bits) { return type == kF32 ? bits : encode_pair(type, uvec2(bits, 0)); }
