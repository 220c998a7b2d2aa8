// The gradient from a result with one ordinary scale, where y, dy and x's gradient have one type. Every element is
// kept, and what lies outside the piece is 0 in both arrays, so nothing is selected element by element. The
// callers pass `operation` as a constant, which leaves each loop one formula.

void load_plain_pairs(Team team, Row row) {
  if (kAccess == kWide) {
    uvec4 y[kPacks / kJoined], dy[kPacks / kJoined];
    [[unroll]] for (uint i = 0; i < kPacks / kJoined; ++i) {
      const uint position = positions_of(team, i * kJoined).x;
      y[i] = dy[i] = uvec4(0);
      if (position < row.end) {
        y[i] = load_x_wide(row.start[kX] + position);
        dy[i] = bias_quads[(row.start[kBias] + position) / kWideLength];
      }
    }
    [[unroll]] for (uint pack = 0; pack < upstream.length(); ++pack) {
      held[pack] = decode_wide(y[pack / kJoined], pack % kJoined);
      upstream[pack] = decode_wide(dy[pack / kJoined], pack % kJoined);
    }
    return;
  }
  [[unroll]] for (uint pack = 0; pack < upstream.length(); ++pack) {
    const uvec4 positions = positions_of(team, pack);
    held[pack] = upstream[pack] = uvec4(0);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (positions[i] >= row.end) continue;
      const uvec4 offsets = locate(row, positions[i]);
      held[pack][i] = load_x(offsets[kX]);
      upstream[pack][i] = load_upstream(offsets[kBias]);
    }
  }
  [[unroll]] for (uint pack = 0; pack < upstream.length(); ++pack) {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      held[pack][i] = decode(kInputType, held[pack][i]);
      upstream[pack][i] = decode(kInputType, upstream[pack][i]);
    }
  }
}

// This lane's share of the total, and whether one of its terms is not finite. The share then means nothing.
vec2 sum_plain_pairs(Team team, uint operation) {
  precise vec4 sums = vec4(0);
  uint largest = 0;
  [[unroll]] for (uint pack = 0; pack < upstream.length(); ++pack) {
    if (!is_used(team, pack)) break;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const uint factor = operation == kSoftmax ? held[pack][i] : bits_of(1);
      sums[i] = fma(float_of(factor), float_of(upstream[pack][i]), sums[i]);
      largest = max(largest, max(magnitude(factor), magnitude(upstream[pack][i])));
    }
  }
  precise float sum = (sums.x + sums.y) + (sums.z + sums.w);
  return vec2(is_finite(largest) ? sum : 0, !is_finite(largest));
}

void finish_plain_pairs(Team team, Row row, uint operation, float total, bool is_spoilt) {
  const float scale = float_of(narrow(row.scale));
  const uint sound_below = is_spoilt ? 0 : kInfinity;
  [[unroll]] for (uint pack = 0; pack < upstream.length(); ++pack) {
    if (!is_used(team, pack)) break;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const uint y = held[pack][i];
      const float dz = logit_gradient(operation, y, upstream[pack][i], total);
      precise float scaled = dz * scale;
      const bool is_sound = magnitude(bits_of(dz)) < sound_below && (operation == kSoftmax || !is_nan(y));
      held[pack][i] = is_sound ? bits_of(scaled) : kNan;
    }
  }
}

// As load_pairs_of_gradient() and finish_from_result().
vec2 start_plain_gradient(Team team, Row row) {
  load_plain_pairs(team, row);
  [[dont_flatten]] if (p.operation == kSoftmax) return sum_plain_pairs(team, kSoftmax);
  return sum_plain_pairs(team, kLogSoftmax);
}

void finish_plain_gradient(Team team, Row row, float total, bool is_spoilt) {
  [[dont_flatten]] if (p.operation == kSoftmax) {
    finish_plain_pairs(team, row, kSoftmax, total, is_spoilt);
  } else {
    finish_plain_pairs(team, row, kLogSoftmax, total, is_spoilt);
  }
}
