// Applies the scale, the softcap and the bias to elements, and finds the logits' gaps below the row's
// maximum. A "held logit" is what a lane keeps in place of z: see kHeadroom in row.glsl.

// Whether a factor is 0 or lies in [2^least, 2^most], where one f32 product with it is as good as a Wide one.
bool is_ordinary(Wide factor, int least, int most) {
  const int exponent = int(magnitude(narrow(factor)) >> 23) - 127;
  return factor.fraction == 0 || (exponent >= least && exponent < most);
}

bool is_ordinary_when_held(Wide factor) { return is_ordinary(factor, -100, -3); }

// elements * factor / 2^kHeadroom, clamped to 2^126. It means nothing for an element that is not finite.
vec4 scale_down(uvec4 elements, Wide factor) {
  factor = shift(factor, -kHeadroom);
  precise vec4 products = uintBitsToFloat(elements) * float_of(narrow(factor));
  [[dont_flatten]] if (!is_ordinary_when_held(factor)) {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      products[i] = float_of(saturate(narrow(times(widen(elements[i]), factor)), bits_of(exp2(126.))));
    }
  }
  return products;
}

// c * tanh(z / c), from z and z / c as they are held.
float cap(float z, float ratio) {
  precise float y = min(abs(ratio), 10 * exp2(-float(kHeadroom))) * exp2(float(kHeadroom));
  precise float capped = y < 1 ? z * tanh_ratio(y) : (ratio < 0 ? -p.cap : p.cap) * large_tanh(y);
  return capped;
}

uvec4 rounded_logits(Row row, uvec4 x, uvec4 bias) {
  precise vec4 z = scale_down(x, row.scale);
  [[dont_flatten]] if (kGeneral && p.caps) {
    const vec4 ratios = scale_down(x, times(row.scale, Wide(p.inverse_cap_fraction, p.inverse_cap_exponent)));
    [[unroll]] for (int i = 0; i < 4; ++i) {
      z[i] = x[i] == kInfinity ? p.cap : cap(z[i], ratios[i]);
      if (x[i] == kInfinity) x[i] = 0;
    }
  }
  z += scale_down(bias, row.bias_scale);
  uvec4 logits;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const uint finite = saturate(bits_of(z[i]), kLargestHeld);
    const uint special = is_finite(x[i]) ? bias[i] : is_finite(bias[i]) || bias[i] == x[i] ? x[i] : kNan;
    logits[i] = is_finite(special) ? finite : special;
  }
  return logits;
}

uvec4 form_logits(Row row, uvec4 x, uvec4 bias) {
  [[dont_flatten]] if (rounds()) return rounded_logits(row, x, bias);
  if (kGeneral) {
    [[unroll]] for (int i = 0; i < 4; ++i) x[i] ^= is_finite(x[i]) ? bits_of(row.scale.fraction) & kSign : 0;
  }
  return x;
}

// max - z, which is infinite for a logit of -inf. It means nothing if `top` is +inf or NaN. The halves of two
// finite numbers have a finite difference. An extreme scale would show their flushed subnormals, or be no f32.
uint gap_of(Row row, uint top, uint logit, bool ordinary) {
  precise float gap = (0.5 * float_of(top) - 0.5 * float_of(logit)) * float_of(narrow(shift(row.slope, 1)));
  const uint bits = ordinary ? bits_of(gap) : narrow(times(minus(widen(top), widen(logit)), row.slope));
  return logit == kMinusInfinity ? kInfinity : magnitude(bits);
}

bool has_ordinary_slope(Row row) { return !kGeneral || is_ordinary(row.slope, -60, 60); }

uvec4 gaps_of(Row row, uint top, uvec4 logits) {
  uvec4 gaps;
  [[dont_flatten]] if (has_ordinary_slope(row)) {
    [[unroll]] for (int i = 0; i < 4; ++i) gaps[i] = gap_of(row, top, logits[i], true);
  } else {
    [[unroll]] for (int i = 0; i < 4; ++i) gaps[i] = gap_of(row, top, logits[i], false);
  }
  return gaps;
}
