// The options of a masked softmax: all but a softcap, a scale for each row and an f64 bias. They act on a whole
// piece at a time, so that no load waits for another, and then the plain arithmetic takes the logits.

uvec4 biases[kMasked ? kPacks : 1];

// The words that hold a pack of an option, whose elements have 4 >> narrowing bytes.
uvec4 load_option_words(uint slot, Row row, uvec4 positions, uint narrowing) {
  uvec4 words = uvec4(0);
  if (kAccess != kWide) {
    const bvec4 kept = are_kept(row, positions);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (kept[i]) words[i] = load_word(slot, locate(row, positions[i])[slot] >> narrowing);
    }
  } else if (keeps_any(row, positions.x, 4)) {
    const uint index = (row.start[slot] + positions.x) / 4;
    if (narrowing == 0) words = bias_quads[index];
    if (narrowing == 1) words.xy = bias_pairs[index];
    if (narrowing == 2) words.x = where_words[index];
  }
  return words;
}

// Moves each of the elements in such words to the low bits of its own.
uvec4 unpack_option(uint slot, Row row, uvec4 positions, uint narrowing, uvec4 words) {
  if (kAccess == kWide) return narrowing == 1 ? split_halves(words.xy) : words.xxxx >> uvec4(0, 8, 16, 24);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    words[i] >>= locate(row, positions[i])[slot] % (1u << narrowing) * (32u >> narrowing);
  }
  return words;
}

void load_biases(Team team, Row row, uint type) {
  [[unroll]] for (uint pack = 0; pack < biases.length(); ++pack) {
    biases[pack] = load_option_words(kBias, row, positions_of(team, pack), type == kF32 ? 0 : 1);
  }
  if (type == kF32) return;
  [[unroll]] for (uint pack = 0; pack < biases.length(); ++pack) {
    if (kAccess == kWide) {
      biases[pack] = decode_pack(type, biases[pack].xy);
    } else {
      biases[pack] = unpack_option(kBias, row, positions_of(team, pack), 1, biases[pack]);
      [[unroll]] for (int i = 0; i < 4; ++i) biases[pack][i] = decode(type, biases[pack][i]);
    }
  }
}

// Each branch has its type as a constant.
void start_options(Team team, Row row) {
  const uint type = at(p.type, kBias);
  [[dont_flatten]] if (type == kF32) {
    load_biases(team, row, kF32);
  } else [[dont_flatten]] if (type == kF16) {
    load_biases(team, row, kF16);
  } else [[dont_flatten]] if (type == kBf16) {
    load_biases(team, row, kBf16);
  } else {
    [[unroll]] for (uint pack = 0; pack < biases.length(); ++pack) biases[pack] = uvec4(0);
  }
}

// Where the device keeps special values, positive scales carry them as the contract does. That leaves saturation,
// which matters only if the maximum saturates: see saturate_piece().
void round_piece(Row row) {
  const Wide scale = shift(row.scale, -kHeadroom), bias_scale = shift(row.bias_scale, -kHeadroom);
  const bool is_quick = kKeepsSpecialValues && is_ordinary_when_held(scale) && is_ordinary_when_held(bias_scale) &&
                        bias_scale.fraction > 0;
  [[dont_flatten]] if (is_quick) {
    [[unroll]] for (uint pack = 0; pack < biases.length(); ++pack) {
      precise vec4 z = uintBitsToFloat(held[pack]) * float_of(narrow(scale)) +
                       uintBitsToFloat(biases[pack]) * float_of(narrow(bias_scale));
      held[pack] = floatBitsToUint(z);
    }
  } else {
    [[unroll]] for (uint pack = 0; pack < biases.length(); ++pack) {
      held[pack] = rounded_logits(row, held[pack], biases[pack]);
    }
  }
}

uint saturated(uint logit) { return rounds() && is_finite(logit) ? saturate(logit, kLargestHeld) : logit; }

// Beside a maximum that does not saturate, a logit that would weighs 0 either way.
void saturate_piece(uint top) {
  [[dont_flatten]] if (rounds() && magnitude(top) == kLargestHeld) {
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
      [[unroll]] for (int i = 0; i < 4; ++i) held[pack][i] = saturated(held[pack][i]);
    }
  }
}

void apply_flags(Team team, Row row) {
  uvec4 words[kMasked ? kPacks : 1];
  [[unroll]] for (uint pack = 0; pack < words.length(); ++pack) {
    words[pack] = load_option_words(kWhere, row, positions_of(team, pack), 2);
  }
  [[unroll]] for (uint pack = 0; pack < words.length(); ++pack) {
    const uvec4 flags = unpack_option(kWhere, row, positions_of(team, pack), 2, words[pack]) & 0xffu;
    held[pack] = mix(held[pack], uvec4(kMinusInfinity), equal(flags, uvec4(0)));
  }
}

// Turns the elements in `held` into logits.
void apply_options(Team team, Row row) {
  [[dont_flatten]] if (rounds()) round_piece(row);
  [[dont_flatten]] if (has(kWhere)) apply_flags(team, row);
  // A wide load fetches what is excluded beside what is kept.
  [[dont_flatten]] if (kAccess == kWide && (row.begin | row.end) % kWideLength != 0) {
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
      held[pack] = mix(uvec4(kMinusInfinity), held[pack], are_kept(row, positions_of(team, pack)));
    }
  }
}
