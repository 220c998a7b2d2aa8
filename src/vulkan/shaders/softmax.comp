// The shader for softmax, log_softmax, logsumexp and their gradients, which follow from online softmax's mergeable
// (max, sum) state. A team takes a piece of a row into registers, finds the state of that piece or merges those of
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
#include "masked.glsl"
#include "plain.glsl"
#include "shifted.glsl"
#include "paired.glsl"
#include "gradient.glsl"
#include "plain_gradient.glsl"

// What some of a row's elements add up to: their sum of exp(z - max) is 1 + rest. Leaving one copy of the
// maximum out keeps a small rest exact enough for log1p. `rest` means nothing unless `top` is finite.
// For a gradient from a result, `rest` is the total, and `top` is 0 unless one of its terms is not finite.
struct State {
  uint top;
  float rest;
};

bool logarithmic() { return kGeneral ? p.operation != kSoftmax && !kFromLogits : !kPlainSoftmax; }

uint state_index(Team team, uint piece) { return p.first_state + team.row * p.states_per_row + piece; }

State load_state(Team team, uint piece) {
  const uvec2 words = states[state_index(team, piece)];
  return State(words.x, float_of(words.y));
}

// What one state adds to a row whose maximum is `top`: its prescaled weight, and its copies of the maximum.
// Those are counted apart, so that leaving one out of `rest` depends on no position.
vec2 terms_of(Row row, uint top, State one) {
  if (kFromResult) return vec2(one.rest, one.top != 0);
  const uint gap = gap_of(row, top, one.top, has_ordinary_slope(row));
  precise float weight = gap == 0 ? one.rest * kPrescale : (1 + one.rest) * weight_of(gap);
  return vec2(weight, gap == 0);
}

// Sums the terms of this lane's saved states. They may be thousands, so it uses Kahan summation.
vec2 weigh_states(Team team, Row row, uint top) {
  precise vec2 sum = vec2(0);
  precise vec2 lost = vec2(0);
  for (uint piece = team.lane; piece < p.merged_states; piece += 1u << team.lane_bits) {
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

State state_of(uint top, vec2 total) {
  precise float rest = total.x * (1 / kPrescale) + (total.y - 1);
  return State(top, rest);
}

// The whole row's state, from those that its pieces have saved.
State merge_states(Team team, Row row) {
  uint top = kMinusInfinity;
  for (uint piece = team.lane; !kFromResult && piece < p.merged_states; piece += 1u << team.lane_bits) {
    top = larger(top, load_state(team, piece).top);
  }
  top = team_max(team, larger(top, row.extra));
  const vec2 total = team_sum(team, weigh_states(team, row, top));
  return kFromResult ? State(total.y > 0 ? 1 : 0, total.x) : state_of(top, total);
}

uint largest_logit(Team team, Row row) {
  const uint own = largest_held(team);
  return team_max(team, kHasOptions ? larger(kMasked ? saturated(own) : own, row.extra) : own);
}

// The state of a plain softmax's piece, which stays as it is.
State sum_piece(Team team, Row row) {
  const uint top = largest_logit(team, row);
  const float half_top = half_of(top);
  sum_plainly(team, half_top);
  weigh_extra(row, half_top);
  return state_of(top, vec2(total_plainly(team), 0));
}

// The state of the piece that the team has loaded. In a dispatch that follows the merge, it is the whole row's.
State find_state(Team team, Row row) {
  const bool is_known = knows_state();
  State state;
  [[dont_flatten]] if (is_known) state = load_state(team, p.whole_at);
  if (kFromResult) {
    vec2 total = kGeneral ? load_pairs_of_gradient(team, row) : start_plain_gradient(team, row);
    [[dont_flatten]] if (is_known) return state;
    total = team_sum(team, total);
    return State(total.y > 0 ? 1 : 0, total.x);
  }
  if (kWeighsTwice) {
    [[dont_flatten]] if (is_known) return state;
    return sum_piece(team, row);
  }
  [[dont_flatten]] if (!is_known) state.top = largest_logit(team, row);
  if (kPlainSoftmax) {
    const float half_top = half_of(state.top);
    weigh_plainly(team, half_top);
    [[dont_flatten]] if (is_known) return state;
    weigh_extra(row, half_top);
    return state_of(state.top, vec2(total_plainly(team), 0));
  }
  const vec2 own = weigh_piece(team, row, state.top);
  [[dont_flatten]] if (is_known) return state;
  return state_of(state.top, team_sum(team, own));
}

uint logsumexp(Row row, State state) {
  if (!is_finite(state.top)) return state.top;
  const uint max = narrow(times(widen(state.top), row.slope));
  precise float sum = float_of(max) + log_one_plus(state.rest);
  return is_finite(max) ? bits_of(sum) : max;
}

// What each of a row's results is if its maximum is not finite.
uint special_result(State state) {
  return state.top != kMinusInfinity || !p.empty_is_zero ? kNan : logarithmic() ? kMinusInfinity : 0;
}

float share_of_weight(State state) {
  precise float share = 1 / (1 + state.rest) * (1 / kPrescale);
  return share;
}

// Turns what `held` has into the results.
void finish_piece(Team team, State state) {
  if (kHoldsWords) {
    const bool is_usual = is_finite(state.top);
    ending = Ending(half_of(state.top), is_usual ? share_of_weight(state) : 0, is_usual ? 0 : special_result(state));
    return;
  }
  if (kWeighsTwice) weigh_plainly(team, half_of(state.top));
  precise float factor = logarithmic() ? log_one_plus(state.rest) : share_of_weight(state);
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const uint gap_or_weight = held[pack][i];
      precise float result = logarithmic() ? (0 - factor) - float_of(gap_or_weight) : float_of(gap_or_weight) * factor;
      held[pack][i] = logarithmic() && gap_or_weight == kInfinity ? kMinusInfinity : bits_of(result);
    }
  }
  [[dont_flatten]] if (!is_finite(state.top)) {
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) held[pack] = uvec4(special_result(state));
  }
}

// Saves a state, or writes logsumexp, if that is what the dispatch is for.
bool report(Team team, Row row, State state) {
  const bool leads = team.busy && team.lane == 0;
  const bool reduces = !kPlainSoftmax && !kFromLogits && p.operation == kLogsumexp;
  if (saves_state()) {
    if (leads) states[state_index(team, p.saves_at + team.piece)] = uvec2(state.top, bits_of(state.rest));
  } else if (reduces && leads) {
    store_out(row.start[kOut], encode(kOutputType, logsumexp(row, state)));
  }
  return saves_state() || reduces;
}

// A row of one piece is split only because its output outgrows a binding, and must have the bits that it has when
// it is held. So it is weighed in earnest.
const bool kMaySplitOnePiece = kAccess == kStrided || kAccess == kScattered;
bool only_sums() { return saves_state() && !(kMaySplitOnePiece && p.states_per_row == 2); }

// The first reading of a plain softmax that is split.
void save_sum(Team team, Row row, uint column) {
  if (kAccess == kPaired) take_column(column);
  report(column_of(team, column), row, sum_piece(team, row));
}

// Reports the state, or else gives true and makes the results.
bool conclude(Team pair, Row row, uint column) {
  if (kAccess == kPaired) take_column(column);
  const Team team = column_of(pair, column);
  const State state = find_state(team, row);
  if ((!kPlainSoftmax || kWeighsTwice || kMaySplitOnePiece) && report(team, row, state)) return false;
  if (kFromResult && kGeneral) {
    finish_from_result(team, row, state.rest, state.top != 0);
  } else if (kFromResult) {
    finish_plain_gradient(team, row, state.rest, state.top != 0);
  } else {
    finish_piece(team, state);
  }
  if (kFromLogits) finish_from_logits(team, row);
  return team.busy;
}

void main() {
  if (launched_group() >= p.row_groups * p.pieces) return;
  [[dont_flatten]] if (!kFits && p.merged_states > 0) {
    const Team team = find_team(p.lane_bits);
    const Row row = read_row(team);
    for (uint column = 0; column < kColumns; ++column) {
      report(column_of(team, column), row, merge_states(column_of(team, column), row));
    }
    return;
  }

  const Team team = find_team(kOneTeam ? findLSB(gl_WorkGroupSize.x) : p.lane_bits);
  const Row row = read_row(team);
  if (kAccess == kPaired) {
    load_pairs(team, row);
  } else if (kAccess == kShifted) {
    load_shifted(team, row);
  } else if (!kFromResult) {
    load_piece(team, row);
  }
  [[dont_flatten]] if (kPlainSoftmax && !kWeighsTwice && only_sums()) {
    save_sum(team, row, 0);
    if (kAccess == kPaired) save_sum(team, row, 1);
    return;
  }
  // A loop over a pair's columns would not be unrolled.
  const bool has_results = conclude(team, row, 0);
  if (kAccess == kPaired) conclude(team, row, 1);
  if (!has_results) return;
  if (kAccess == kPaired) {
    store_pairs(team, row);
  } else if (kAccess == kShifted) {
    store_shifted(team, row);
  } else {
    store_results(team, row);
  }
}
