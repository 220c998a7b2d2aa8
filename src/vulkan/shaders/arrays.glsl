// The bound arrays, each seen as elements and as packs of four. Offsets count elements from the binding's start.

layout(binding = 1) readonly buffer XWords { uint x_words[]; };
layout(binding = 1) readonly buffer XPairs { uvec2 x_pairs[]; };
layout(binding = 1) readonly buffer XQuads { uvec4 x_quads[]; };
layout(binding = 2) writeonly buffer OutWords { uint out_words[]; };
layout(binding = 2) writeonly buffer OutPairs { uvec2 out_pairs[]; };
layout(binding = 2) writeonly buffer OutQuads { uvec4 out_quads[]; };
layout(binding = 3) readonly buffer BiasWords { uint bias_words[]; };
layout(binding = 3) readonly buffer BiasPairs { uvec2 bias_pairs[]; };
layout(binding = 3) readonly buffer BiasQuads { uvec4 bias_quads[]; };
layout(binding = 4) readonly buffer WhereWords { uint where_words[]; };
layout(binding = 5) readonly buffer ScaleWords { uint scale_words[]; };
layout(binding = 6) readonly buffer BiasScaleWords { uint bias_scale_words[]; };
layout(binding = 7) readonly buffer LengthsWords { uint lengths_words[]; };
layout(binding = 8) readonly buffer QueryStartWords { uint query_start_words[]; };
layout(binding = 9) readonly buffer SinkWords { uint sink_words[]; };
layout(binding = 10) readonly buffer SourceWords { uint source_words[]; };
layout(binding = 11) buffer States { uvec2 states[]; };

// A 16-bit element may share its word with another tensor's, so it takes a 16-bit store. Only a device with
// that feature may be given a module that has one.
#ifdef SOFTLY_16_BIT
layout(binding = 1) readonly buffer XHalves { uint16_t x_halves[]; };
layout(binding = 2) writeonly buffer OutHalves { uint16_t out_halves[]; };
layout(binding = 3) readonly buffer BiasHalves { uint16_t bias_halves[]; };

uint load_x(uint offset) { return kInputType == kF32 ? x_words[offset] : uint(x_halves[offset]); }
uint load_upstream(uint offset) { return kInputType == kF32 ? bias_words[offset] : uint(bias_halves[offset]); }

void store_out(uint offset, uint element) {
  if (kOutputType == kF32) {
    out_words[offset] = element;
  } else {
    out_halves[offset] = uint16_t(element);
  }
}
#else
uint load_x(uint offset) { return x_words[offset]; }
uint load_upstream(uint offset) { return bias_words[offset]; }
void store_out(uint offset, uint element) { out_words[offset] = element; }
#endif

const uint kStoredMinusInfinity = kInputType == kF32 ? kMinusInfinity : kInputType == kF16 ? 0xfc00u : 0xff80u;
const uint kWordOfMinusInfinity = kStoredMinusInfinity * (kInputType == kF32 ? 1 : 0x10001);

// Four 16-bit elements come in the first two words.
uvec4 load_x_pack(uint offset) {
  if (kInputType == kF32) return x_quads[offset / 4];
  return uvec4(x_pairs[offset / 4], 0, 0);
}

// The packs of four that lie side by side in 16 bytes of x.
const uint kJoined = kInputType == kF32 ? 1 : 2;
const uint kWideLength = 4 * kJoined;

uvec4 load_x_wide(uint offset) { return x_quads[offset / kWideLength]; }

uvec4 decode_wide(uvec4 words, uint pack) {
  return kInputType == kF32 ? words : decode_pack(kInputType, pack == 0 ? words.xy : words.zw);
}

void store_out_pack(uint offset, uvec4 results) {
  if (kOutputType == kF32) {
    out_quads[offset / 4] = results;
  } else {
    out_pairs[offset / 4] = encode_pack(kOutputType, results);
  }
}

bool has(uint slot) { return kHasOptions && at(p.type, slot) != kAbsent; }

uint load_word(uint slot, uint index) {
  switch (slot) {
    case kBias: return bias_words[index];
    case kWhere: return where_words[index];
    case kScale: return scale_words[index];
    case kBiasScale: return bias_scale_words[index];
    case kLengths: return lengths_words[index];
    case kQueryStart: return query_start_words[index];
    case kSource: return source_words[index];
    default: return sink_words[index];
  }
}

// An option's element, of any type but bool, as its low and high words. An i32 keeps its sign.
uvec2 load_option(uint slot, uint offset) {
  const uint type = at(p.type, slot);
  const bool two_words = type == kF64 || type == kI64;
  const uint word = load_word(slot, two_words ? offset * 2 : type < kF32 ? offset / 2 : offset);
  uvec2 words = uvec2(type < kF32 ? word >> offset % 2 * 16 & 0xffffu : word, int(word) >> 31);
  if (two_words) words.y = load_word(slot, offset * 2 + 1);
  return words;
}

uint decode_real(uint slot, uvec2 words) {
  const uint type = at(p.type, slot);
  return type == kF64 ? decode_f64(words) : decode(type, words.x);
}

// For a bias of 16 or 32 bits.
uvec4 load_bias_pack(uint offset) {
  const uint type = at(p.type, kBias);
  if (type == kF32) return bias_quads[offset / 4];
  return decode_pack(type, bias_pairs[offset / 4]);
}

bool load_flag(uint offset) { return (where_words[offset / 4] >> offset % 4 * 8 & 0xffu) != 0; }

bvec4 load_flag_pack(uint offset) { return bvec4(uvec4(where_words[offset / 4]) >> uvec4(0, 8, 16, 24) & 0xffu); }
