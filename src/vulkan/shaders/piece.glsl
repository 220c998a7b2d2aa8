// A piece of a row in a team's registers: kPacks packs of four elements a lane. Alignment picks the loads and
// stores, and never which lane holds which element.

uvec4 held[kPacks];

uint pack_start(Team team, uint pack) { return (team.piece * kPacks + pack) * 4 << p.lane_bits; }

// The same for the whole workgroup.
bool is_used(Team team, uint pack) { return pack_start(team, pack) < p.row_length; }

uvec4 positions_of(Team team, uint pack) {
  const uvec4 kSteps = uvec4(0, 1, 2, 3);
  return pack_start(team, pack) + (p.interleaved ? team.lane + (kSteps << p.lane_bits) : 4 * team.lane + kSteps);
}

bvec4 are_kept(Row row, uvec4 positions) { return lessThan(positions - row.begin, uvec4(row.end - row.begin)); }

bool is_packed(uint slot, bvec4 inside) { return !kScattered && p.in_packs[slot] != 0 && inside.x && inside.w; }

uvec4 load_elements(Row row, uvec4 positions) {
  const bvec4 kept = are_kept(row, positions);
  uvec4 elements = uvec4(0);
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
  uvec4 bias = uvec4(0);
  if (has(kBias)) bias = load_bias(row, positions, kept);
  if (has(kWhere)) kept = apply_where(row, positions, kept);
  return mix(uvec4(kMinusInfinity), form_logits(row, elements, bias), kept);
}

// Leaves the logits in `held`, and returns this lane's largest, or kNan.
uint load_piece(Team team, Row row) {
  // Every load of x starts before the first is needed.
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) held[pack] = load_elements(row, positions_of(team, pack));

  // As integers, the largest signed one is the largest positive number, the smallest unsigned one is the
  // largest of numbers that are all negative, and the largest unsigned one shows a negative NaN.
  int positive = -1;
  uint negative = kMinusInfinity;
  uint lowest = 0;
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) continue;
    held[pack] = to_logits(row, positions_of(team, pack), held[pack]);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      positive = max(positive, int(held[pack][i]));
      negative = min(negative, held[pack][i]);
      lowest = max(lowest, held[pack][i]);
    }
  }
  return positive > int(kInfinity) || lowest > kMinusInfinity ? kNan : positive >= 0 ? positive : negative;
}

void store_results(Row row, uvec4 positions, uvec4 results) {
  const bvec4 inside = lessThan(positions, uvec4(p.row_length));
  [[unroll]] for (int i = 0; i < 4; ++i) results[i] = encode(kOutputType, results[i]);
  if (is_packed(kOut, inside)) {
    store_out_pack(row.start[kOut] + positions.x, results);
  } else {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (inside[i]) store_out(locate(row, positions[i])[kOut], results[i]);
    }
  }
}
