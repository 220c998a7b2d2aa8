// A piece of a row in a team's registers: kPacks packs of four elements a lane. Alignment picks the loads and
// stores. It changes which lane holds which element only where the lanes' sums are added exactly.

// Logits that are weighed twice can stay the 16-bit words that were loaded, in half of the registers.
const bool kHoldsWords = kWeighsTwice && kMovesPacks;

uvec4 held[kPacks];

void hold_wide(uint wide, uvec4 words) {
  if (kHoldsWords) {
    held[wide] = words;
  } else {
    [[unroll]] for (uint i = 0; i < kJoined; ++i) held[wide * kJoined + i] = decode_wide(words, i);
  }
}

uvec4 logits_of(uint pack, uint flipped_bits) {
  return kHoldsWords ? decode_wide(held[pack / 2] ^ flipped_bits, pack % 2) : held[pack];
}

// The 16 bytes of results from a pack on.
uvec4 result_words(uint pack);

bool interleaved() { return kAccess == kPaired || (!kMovesPacks && p.interleaved); }

uint pack_start(Team team, uint pack) { return team.first + (pack * 4 << team.lane_bits); }

// Whether any lane of the workgroup may have an element in this pack. A wide kernel seldom gets a piece that
// fills only half of its packs, so it is quicker for not testing the first ones.
bool is_used(Team team, uint pack) {
  const uint first = interleaved() ? pack : pack - pack % kJoined;
  const uint end = team.end + (kAccess == kShifted ? kWideLength - 1 : 0);
  return kFits || kAccess == kPaired || (kAccess == kWide && pack < kPacks / 2 + 2) || pack_start(team, first) < end;
}

uvec4 positions_of(Team team, uint pack) {
  const uint first = pack_start(team, pack - pack % kJoined) + (interleaved() ? 1 : 4 * kJoined) * team.lane;
  return first + (pack % kJoined * 4 + uvec4(0, 1, 2, 3)) * (interleaved() ? 1u << team.lane_bits : 1);
}

bvec4 are_kept(Row row, uvec4 positions) { return lessThan(positions - row.begin, uvec4(row.end - row.begin)); }

bool keeps_any(Row row, uint first, uint count) { return first < row.end && (!kMasked || first + count > row.begin); }

bool is_packed(uint slot, bvec4 inside) {
  return kGeneral && kAccess == kStrided && p.in_packs[slot] != 0 && inside.x && inside.w;
}

// What is not kept is -inf.
uvec4 load_elements(Row row, uvec4 positions) {
  const bvec4 kept = are_kept(row, positions);
  uvec4 elements = uvec4(kStoredMinusInfinity);
  if (is_packed(kX, kept)) {
    elements = load_x_pack(row.start[kX] + positions.x);
  } else {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (kept[i]) elements[i] = load_x(locate(row, positions[i])[kX]);
    }
  }
  return elements;
}

uvec4 load_bias(Row row, uvec4 positions, bvec4 kept) {
  uvec4 bias = uvec4(0);
  if (is_packed(kBias, kept)) {
    bias = load_bias_pack(row.start[kBias] + positions.x);
  } else {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (kept[i]) bias[i] = decode_real(kBias, load_option(kBias, locate(row, positions[i])[kBias]));
    }
  }
  return bias;
}

bvec4 apply_where(Row row, uvec4 positions, bvec4 kept) {
  if (is_packed(kWhere, kept)) {
    kept = load_flag_pack(row.start[kWhere] + positions.x);
  } else {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (kept[i]) kept[i] = load_flag(locate(row, positions[i])[kWhere]);
    }
  }
  return kept;
}

// `elements` are as load_elements() gave them.
uvec4 decoded(Row row, uvec4 positions, uvec4 elements) {
  if (kInputType != kF32 && is_packed(kX, are_kept(row, positions))) elements = split_halves(elements.xy);
  [[unroll]] for (int i = 0; i < 4; ++i) elements[i] = decode(kInputType, elements[i]);
  return elements;
}

uvec4 to_logits(Row row, uvec4 positions, uvec4 elements) {
  bvec4 kept = are_kept(row, positions);
  elements = decoded(row, positions, elements);
  if (!kGeneral) return elements;
  uvec4 bias = uvec4(0);
  if (has(kBias)) bias = load_bias(row, positions, kept);
  if (has(kWhere)) kept = apply_where(row, positions, kept);
  return mix(uvec4(kMinusInfinity), form_logits(row, elements, bias), kept);
}

// In masked.glsl.
void start_options(Team team, Row row);
void apply_options(Team team, Row row);

// Leaves the logits in `held`. Every load of x starts before the first is needed.
void load_piece(Team team, Row row) {
  if (kAccess == kWide) {
    uvec4 loaded[kPacks / kJoined];
    [[unroll]] for (uint i = 0; i < kPacks / kJoined; ++i) {
      const uint position = positions_of(team, i * kJoined).x;
      loaded[i] = uvec4(kWordOfMinusInfinity);
      if (keeps_any(row, position, kWideLength)) loaded[i] = load_x_wide(row.start[kX] + position);
    }
    if (kMasked) start_options(team, row);
    [[unroll]] for (uint i = 0; i < kPacks / kJoined; ++i) hold_wide(i, loaded[i]);
  } else {
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) held[pack] = load_elements(row, positions_of(team, pack));
    if (kMasked) start_options(team, row);
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
      if (!is_used(team, pack)) break;
      held[pack] = to_logits(row, positions_of(team, pack), held[pack]);
    }
  }
  if (kMasked) apply_options(team, row);
}

// This lane's largest logit, or kNan.
uint largest_held(Team team) {
  // As integers, the largest signed one is the largest positive number, the smallest unsigned one is the
  // largest of numbers that are all negative, and the largest unsigned one shows a negative NaN.
  int positive = -1;
  uint negative = kHoldsWords ? kWordOfMinusInfinity : kMinusInfinity;
  uint lowest = 0;
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    // A word's high half decides its rank.
    const uvec4 keys = kHoldsWords ? held[pack / 2] << pack % 2 * 16 : held[pack];
    [[unroll]] for (int i = 0; i < 4; ++i) {
      positive = max(positive, int(keys[i]));
      negative = min(negative, keys[i]);
      lowest = max(lowest, keys[i]);
    }
  }
  if (kHoldsWords) {
    if (positive >> 16 > int(kStoredMinusInfinity & 0x7fffu) || lowest >> 16 > kStoredMinusInfinity) return kNan;
    return decode(kInputType, (positive >= 0 ? positive : negative) >> 16);
  }
  return positive > int(kInfinity) || lowest > kMinusInfinity ? kNan : positive >= 0 ? positive : negative;
}

// Writes the results, which have taken the place of the logits.
void store_results(Team team, Row row) {
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    const uvec4 positions = positions_of(team, pack);
    const bvec4 inside = lessThan(positions, uvec4(team.end));
    const uint offset = row.start[kOut] + positions.x;
    if (kAccess == kWide) {
      const uint packs = kOutputType == kF32 ? 1 : 2;
      if (pack % packs != 0) continue;
      const uvec4 words = result_words(pack);
      if (inside.x) out_quads[offset / (4 * packs)] = words;
    } else if (is_packed(kOut, inside)) {
      store_out_pack(offset, held[pack]);
    } else {
      [[unroll]] for (int i = 0; i < 4; ++i) {
        if (inside[i]) store_out(locate(row, positions[i])[kOut], encode(kOutputType, held[pack][i]));
      }
    }
  }
}
