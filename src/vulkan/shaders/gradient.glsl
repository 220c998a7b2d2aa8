// The gradients of x. Each is dz times the scale and the cap's slope, and 0 where an element is excluded:
//
//   softmax      dz = y * (dy - total),      total = the sum of y * dy
//   log_softmax  dz = dy - exp(y) * total,   total = the sum of dy
//   logsumexp    dz = softmax(z) * g
//
// For the first two, y comes in x's place, dy in the bias's, and x as the source. For the third, the source is g.

float logit_gradient(uint operation, uint y, uint dy, float total) {
  precise float share = weight_of(magnitude(y)) * (1 / kPrescale);
  precise float dz = operation == kSoftmax ? float_of(y) * (float_of(dy) - total) : fma(-share, total, float_of(dy));
  return dz;
}

// 1 - tanh(x * scale / c)^2, which is 0 at infinities.
float cap_slope(Row row, uint x) {
  const Wide rate = times(row.scale, Wide(p.inverse_cap_fraction, p.inverse_cap_exponent));
  const float y = float_of(min(magnitude(narrow(times(widen(x), rate))), bits_of(10.)));
  precise float capped = y < 1 ? y * tanh_ratio(y) : large_tanh(y);
  precise float slope = fma(-capped, capped, 1);
  return is_finite(x) ? slope : 0;
}

// `is_spoilt` says that dz is NaN. `x` matters only with a softcap.
uint through_the_scale(Row row, float dz, uint x, bool is_spoilt) {
  precise float sloped = p.caps ? dz * cap_slope(row, x) : dz;
  const uint bits = narrow(times(widen(bits_of(sloped)), row.scale));
  return is_spoilt || !is_finite(bits_of(sloped)) || (p.caps && is_nan(x)) ? kNan : bits;
}

bvec4 find_kept(Row row, uvec4 positions) {
  const bvec4 kept = are_kept(row, positions);
  return has(kWhere) ? apply_where(row, positions, kept) : kept;
}

// dy beside the y that `held` has, and a bit for each element that is kept.
uvec4 upstream[kFromResult ? kPacks : 1];
uint kept_bits = 0;

// Gives this lane's share of the total, and how many of its terms are not finite.
vec2 load_pairs_of_gradient(Team team, Row row) {
  [[unroll]] for (uint pack = 0; pack < upstream.length(); ++pack) {
    const uvec4 positions = positions_of(team, pack);
    held[pack] = load_elements(row, positions);
    upstream[pack] = load_bias(row, positions, are_kept(row, positions));
  }
  precise vec4 sums = vec4(0);
  uint spoilt = 0;
  [[unroll]] for (uint pack = 0; pack < upstream.length(); ++pack) {
    if (!is_used(team, pack)) break;
    const uvec4 positions = positions_of(team, pack);
    const bvec4 kept = find_kept(row, positions);
    held[pack] = decoded(row, positions, held[pack]);
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uint factor = p.operation == kSoftmax ? held[pack][i] : bits_of(1);
      const bool is_sound = is_finite(factor) && is_finite(upstream[pack][i]);
      sums[i] += float_of(kept[i] && is_sound ? factor : 0) * float_of(kept[i] && is_sound ? upstream[pack][i] : 0);
      spoilt += uint(kept[i] && !is_sound);
      kept_bits |= uint(kept[i]) << (4 * pack + i);
    }
  }
  precise float sum = (sums.x + sums.y) + (sums.z + sums.w);
  return vec2(sum, spoilt);
}

uint load_source(Row row, uint position) {
  PerSlot offsets = PerSlot(uvec4(0), uvec4[](uvec4(0), uvec4(0)));
  offsets = walk(offsets, position, 0, p.axis_rank);
  return decode_real(kSource, load_option(kSource, row.source + at(offsets, kSource)));
}

void finish_from_result(Team team, Row row, float total, bool is_spoilt) {
  [[unroll]] for (uint pack = 0; pack < upstream.length(); ++pack) {
    if (!is_used(team, pack)) break;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      const uint y = held[pack][i];
      const bool kept = (kept_bits >> (4 * pack + i) & 1) != 0;
      const float dz = logit_gradient(p.operation, y, upstream[pack][i], total);
      uint x = 0;
      [[dont_flatten]] if (p.caps && kept) x = load_source(row, positions_of(team, pack)[i]);
      held[pack][i] = kept ? through_the_scale(row, dz, x, is_spoilt || is_nan(y) || row.extra == kNan) : 0;
    }
  }
}

// `held` has softmax's results. x and the mask are read again, which spares the registers.
void finish_from_logits(Team team, Row row) {
  const uint g = decode_real(kSource, load_option(kSource, row.source));
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    const uvec4 positions = positions_of(team, pack);
    const bvec4 kept = find_kept(row, positions);
    uvec4 x = uvec4(0);
    [[dont_flatten]] if (p.caps) x = decoded(row, positions, load_elements(row, positions));
    [[unroll]] for (int i = 0; i < 4; ++i) {
      precise float dz = float_of(held[pack][i]) * float_of(g);
      held[pack][i] = kept[i] ? through_the_scale(row, dz, x[i], is_nan(held[pack][i]) || !is_finite(g)) : 0;
    }
  }
}
