// The shader for softmax, log_softmax and logsumexp, which all follow from online softmax's mergeable (max,
// sum) state. A team takes a piece of a row into registers, finds the state of that piece or merges those of
// the whole row, and then saves the state or writes results. Every strategy is a choice of teams and of these
// steps.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : require
#ifdef SOFTLY_16_BIT
#extension GL_EXT_shader_16bit_storage : require
#endif
#ifdef SOFTLY_FLOAT16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_spirv_intrinsics : require
#endif

#include "parameters.glsl"
#include "numbers.glsl"
#include "halves.glsl"
#include "math.glsl"
#include "team.glsl"
#include "arrays.glsl"
#include "row.glsl"
#include "logits.glsl"
#include "piece.glsl"

// What some of a row's elements add up to: their sum of exp(z - max) is 1 + rest. Leaving one copy of the
// maximum out keeps a small rest exact enough for log1p. `rest` means nothing unless `top` is finite.
struct State {
  uint top;
  float rest;
};

bool logarithmic() { return kGeneral ? p.operation != kSoftmax : !kPlainSoftmax; }

uint state_index(Team team, uint piece) { return p.first_state + team.row * p.states_per_row + piece; }

State load_state(Team team, uint piece) {
  const uvec2 words = states[state_index(team, piece)];
  return State(words.x, float_of(words.y));
}

// What one state adds to a row whose maximum is `top`: its prescaled weight, and its copies of the maximum.
// Those are counted apart, so that leaving one out of `rest` depends on no position.
vec2 terms_of(Row row, uint top, State one) {
  const uint gap = gap_of(row, top, one.top, has_ordinary_slope(row));
  precise float weight = gap == 0 ? one.rest * kPrescale : (1 + one.rest) * weight_of(gap);
  return vec2(weight, gap == 0);
}

// Sums the terms of this lane's saved states. They may be thousands, so it uses Kahan summation.
vec2 weigh_states(Team team, Row row, uint top) {
  precise vec2 sum = vec2(0);
  precise vec2 lost = vec2(0);
  for (uint piece = team.lane; piece < p.merged_states; piece += 1u << p.lane_bits) {
    precise vec2 terms = terms_of(row, top, load_state(team, piece)) - lost;
    precise vec2 next = sum + terms;
    lost = (next - sum) - terms;
    sum = next;
  }
  return sum;
}

// Sums the terms of this lane's logits. It replaces each with its weight, or for a logarithm with its gap, so
// that the results need no second exponential.
vec2 weigh_piece(Team team, Row row, uint top) {
  precise vec4 sums = vec4(0);
  uint copies = 0;
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    const uvec4 gaps = gaps_of(row, top, held[pack]);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const float weight = weight_of(gaps[i]);
      sums[i] += gaps[i] == 0 ? 0 : weight;
      copies += uint(gaps[i] == 0);
      held[pack][i] = logarithmic() ? gaps[i] : bits_of(weight);
    }
  }
  precise vec2 terms = vec2((sums.x + sums.y) + (sums.z + sums.w), copies);
  if (kGeneral) terms += terms_of(row, top, State(row.extra, 0));
  return terms;
}

// Not precise, so that a driver may clamp as it multiplies.
float share_of_binades(float half_gap) { return clamp(fma(half_gap, p.rate, 0), 0, 1); }

// weigh_piece() in half the instructions, for a softmax with one ordinary scale. That needs no accurate rest,
// so the copies of the maximum are summed with the others. -inf is read as the lowest finite number, which
// weighs 0 too.
float weigh_plainly(Team team, uint top) {
  [[dont_flatten]] if (top == kLowest) {  // then -inf would weigh as much as the maxima, so they move to 0
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
      held[pack] = mix(held[pack], uvec4(0), equal(held[pack], uvec4(top)));
    }
  }
  precise float half_top = 0.5 * float_of(is_finite(top) && top != kLowest ? top : 0);
  precise vec4 sums = vec4(0);
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      precise float half_gap = fma(float_of(min(held[pack][i], kLowest)), -0.5, half_top);
      const float weight = prescaled_power(share_of_binades(half_gap), -kBinades);
      sums[i] += weight;
      held[pack][i] = bits_of(weight);
    }
  }
  precise float sum = (sums.x + sums.y) + (sums.z + sums.w);
  return sum;
}

// The state of the team's piece. In a dispatch that merges a row's saved states, or follows that merge, it is
// the whole row's.
State find_state(Team team, Row row) {
  load_piece(team, row);
  State state;
  [[dont_flatten]] if (p.whole_at != kNowhere) {
    state = load_state(team, p.whole_at);
  } else {
    state.top = larger(largest_held(team), row.extra);
    for (uint piece = team.lane; piece < p.merged_states; piece += 1u << p.lane_bits) {
      state.top = larger(state.top, load_state(team, piece).top);
    }
    state.top = team_max(team, state.top);
  }
  precise vec2 own = kPlainSoftmax ? vec2(weigh_plainly(team, state.top), 0) : weigh_piece(team, row, state.top);
  [[dont_flatten]] if (p.whole_at != kNowhere) return state;

  [[dont_flatten]] if (p.merged_states > 0) {
    own = weigh_states(team, row, state.top);
    if (kPlainSoftmax) own.x += own.y * kPrescale;
  }
  const vec2 total = kPlainSoftmax ? vec2(team_sum(team, vec2(own.x, 0)).x, 0) : team_sum(team, own);
  precise float rest = total.x * (1 / kPrescale) + (total.y - 1);
  return State(state.top, rest);
}

uint logsumexp(Row row, State state) {
  if (!is_finite(state.top)) return state.top;
  const uint max = narrow(times(widen(state.top), row.slope));
  precise float sum = float_of(max) + log_one_plus(state.rest);
  return is_finite(max) ? bits_of(sum) : max;
}

// Turns what `held` has into the results.
void finish_piece(State state) {
  const uint nothing = logarithmic() ? kMinusInfinity : 0;
  precise float factor = logarithmic() ? log_one_plus(state.rest) : 1 / (1 + state.rest) * (1 / kPrescale);
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const uint gap_or_weight = held[pack][i];
      precise float result = logarithmic() ? (0 - factor) - float_of(gap_or_weight) : float_of(gap_or_weight) * factor;
      held[pack][i] = logarithmic() && gap_or_weight == kInfinity ? nothing : bits_of(result);
    }
  }
  [[dont_flatten]] if (!is_finite(state.top)) {
    const uint special = state.top == kMinusInfinity && p.empty_is_zero ? nothing : kNan;
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) held[pack] = uvec4(special);
  }
}

void main() {
  if (launched_group() >= p.row_groups * p.pieces) return;
  const Team team = find_team();
  const Row row = read_row(team);
  const State state = find_state(team, row);
  const bool leads = team.busy && team.lane == 0;
  if (p.saves_at != kNowhere) {
    if (leads) states[state_index(team, p.saves_at + team.piece)] = uvec2(state.top, bits_of(state.rest));
  } else if (!kPlainSoftmax && p.operation == kLogsumexp) {
    if (leads) store_out(row.start[kOut], encode(kOutputType, logsumexp(row, state)));
  } else if (team.busy) {
    finish_piece(state);
    store_results(team, row);
  }
}
