// A piece of a row in a team's registers: kPacks packs of four elements a lane. Alignment picks the loads and
// stores, and never which lane holds which element.

uvec4 held[kPacks];

bool interleaved() { return kAccess != kWide && p.interleaved; }

uint pack_start(Team team, uint pack) { return (team.piece * kPacks + pack) * 4 << p.lane_bits; }

// Whether any lane of the workgroup may have an element in this pack. A wide kernel seldom gets a piece that
// fills only half of its packs, so it is quicker for not testing the first ones.
bool is_used(Team team, uint pack) {
  const uint first = interleaved() ? pack : pack - pack % kJoined;
  return (kAccess == kWide && pack < kPacks / 2 + 2) || pack_start(team, first) < p.row_length;
}

uvec4 positions_of(Team team, uint pack) {
  const uint first = pack_start(team, pack - pack % kJoined) + (interleaved() ? 1 : 4 * kJoined) * team.lane;
  return first + (pack % kJoined * 4 + uvec4(0, 1, 2, 3)) * (interleaved() ? 1u << p.lane_bits : 1);
}

bvec4 are_kept(Row row, uvec4 positions) { return lessThan(positions - row.begin, uvec4(row.end - row.begin)); }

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
uvec4 to_logits(Row row, uvec4 positions, uvec4 elements) {
  bvec4 kept = are_kept(row, positions);
  if (kInputType != kF32 && is_packed(kX, kept)) elements = split_halves(elements.xy);
  [[unroll]] for (int i = 0; i < 4; ++i) elements[i] = decode(kInputType, elements[i]);
  if (!kGeneral) return elements;
  uvec4 bias = uvec4(0);
  if (has(kBias)) bias = load_bias(row, positions, kept);
  if (has(kWhere)) kept = apply_where(row, positions, kept);
  return mix(uvec4(kMinusInfinity), form_logits(row, elements, bias), kept);
}

// Leaves the logits in `held`. Every load of x starts before the first is needed.
void load_piece(Team team, Row row) {
  if (kAccess == kWide) {
    uvec4 loaded[kPacks / kJoined];
    [[unroll]] for (uint i = 0; i < kPacks / kJoined; ++i) {
      const uint position = positions_of(team, i * kJoined).x;
      loaded[i] = uvec4(kStoredMinusInfinity * (kInputType == kF32 ? 1 : 0x10001));
      if (position < row.end) loaded[i] = load_x_wide(row.start[kX] + position);
    }
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
      held[pack] = decode_wide(loaded[pack / kJoined], pack % kJoined);
    }
  } else {
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) held[pack] = load_elements(row, positions_of(team, pack));
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
      if (!is_used(team, pack)) break;
      held[pack] = to_logits(row, positions_of(team, pack), held[pack]);
    }
  }
}

// This lane's largest logit, or kNan.
uint largest_held(Team team) {
  // As integers, the largest signed one is the largest positive number, the smallest unsigned one is the
  // largest of numbers that are all negative, and the largest unsigned one shows a negative NaN.
  int positive = -1;
  uint negative = kMinusInfinity;
  uint lowest = 0;
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      positive = max(positive, int(held[pack][i]));
      negative = min(negative, held[pack][i]);
      lowest = max(lowest, held[pack][i]);
    }
  }
  return positive > int(kInfinity) || lowest > kMinusInfinity ? kNan : positive >= 0 ? positive : negative;
}

// Writes the results, which have taken the place of the logits.
void store_results(Team team, Row row) {
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    const uvec4 positions = positions_of(team, pack);
    const bvec4 inside = lessThan(positions, uvec4(p.row_length));
    const uint offset = row.start[kOut] + positions.x;
    if (kAccess == kWide && kOutputType != kF32) {
      if (pack % 2 == 0 && inside.x) store_out_wide(offset, held[pack], held[pack | 1]);
    } else if (kAccess == kWide) {
      if (inside.x) store_out_pack(offset, held[pack]);
    } else if (is_packed(kOut, inside)) {
      store_out_pack(offset, held[pack]);
    } else {
      [[unroll]] for (int i = 0; i < 4; ++i) {
        if (inside[i]) store_out(locate(row, positions[i])[kOut], encode(kOutputType, held[pack][i]));
      }
    }
  }
}
