// softmax, log_softmax and logsumexp: endings of one mergeable reduction. A team takes a piece of a row into
// registers, finds the state of that piece or merges those of the whole row, and then saves the state or writes
// results. Every strategy is a choice of teams and of these steps.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_shuffle : require
#ifdef SOFTLY_16_BIT
#extension GL_EXT_shader_16bit_storage : require
#endif

#include "parameters.glsl"
#include "numbers.glsl"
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

uint state_index(Team team, uint part) { return p.first_state + team.row * p.states_per_row + part; }

State load_part(Team team, uint part) {
  const uvec2 words = states[state_index(team, p.first_part + part)];
  return State(words.x, float_of(words.y));
}

// Terms are (the lifted weight below the maximum, the copies of the maximum), so that leaving one copy out
// depends on no position.
vec2 terms_of(Row row, uint top, State part) {
  const uint gap = gap_of(row, top, part.top, has_tame_slope(row));
  precise float weight = gap == 0 ? part.rest * kLift : (1 + part.rest) * weight_of(gap);
  return vec2(weight, gap == 0);
}

// A lane may take thousands of parts, so the sum is compensated.
vec2 weigh_parts(Team team, Row row, uint top) {
  precise vec2 sum = vec2(0);
  precise vec2 lost = vec2(0);
  for (uint part = team.lane; part < p.parts; part += 1u << p.lane_bits) {
    precise vec2 terms = terms_of(row, top, load_part(team, part)) - lost;
    precise vec2 next = sum + terms;
    lost = (next - sum) - terms;
    sum = next;
  }
  return sum;
}

// Leaves in `held` what the ending needs, so that each element takes one exponential.
vec2 weigh_piece(Team team, Row row, uint top) {
  precise vec4 sums = vec4(0);
  uint copies = 0;
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) continue;
    const uvec4 gaps = gaps_of(row, top, held[pack]);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const float weight = weight_of(gaps[i]);
      sums[i] += gaps[i] == 0 ? 0 : weight;
      copies += uint(gaps[i] == 0);
      held[pack][i] = p.operation == kSoftmax ? bits_of(weight) : gaps[i];
    }
  }
  precise vec2 terms = vec2((sums.x + sums.y) + (sums.z + sums.w), copies);
  if (kGeneral) terms += terms_of(row, top, State(row.extra, 0));
  return terms;
}

State find_state(Team team, Row row) {
  uint top = larger(load_piece(team, row), row.extra);
  for (uint part = team.lane; part < p.parts; part += 1u << p.lane_bits) {
    top = larger(top, load_part(team, part).top);
  }
  top = team_max(team, top);
  const vec2 own = weigh_piece(team, row, top);
  const vec2 total = team_sum(team, p.parts == 0 ? own : weigh_parts(team, row, top));
  precise float rest = total.x * (1 / kLift) + (total.y - 1);
  return State(top, rest);
}

uint logsumexp(Row row, State state) {
  if (!is_finite(state.top)) return state.top;
  const uint max = narrow(times(widen(state.top), row.slope));
  precise float sum = float_of(max) + log_one_plus(state.rest);
  return is_finite(max) ? bits_of(sum) : max;
}

void write_piece(Team team, Row row, State state) {
  const bool logarithmic = p.operation != kSoftmax;
  const uint nothing = logarithmic ? kMinusInfinity : 0;
  const uint special = state.top == kMinusInfinity && p.empty_is_zero ? nothing : kNan;
  precise float factor = logarithmic ? log_one_plus(state.rest) : 1 / (1 + state.rest) * (1 / kLift);
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) continue;
    uvec4 results;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const uint left = held[pack][i];
      precise float result = logarithmic ? (0 - factor) - float_of(left) : float_of(left) * factor;
      results[i] = !is_finite(state.top) ? special : left == kInfinity ? nothing : bits_of(result);
    }
    store_results(row, positions_of(team, pack), results);
  }
}

void main() {
  const Team team = find_team();
  const Row row = read_row(team);
  const State state = find_state(team, row);
  const bool leads = team.busy && team.lane == 0;
  if (p.saves_at != kNowhere) {
    if (leads) states[state_index(team, p.saves_at + team.piece)] = uvec2(state.top, bits_of(state.rest));
  } else if (p.operation == kLogsumexp) {
    if (leads) store_out(row.start[kOut], encode(kOutputType, logsumexp(row, state)));
  } else if (team.busy) {
    write_piece(team, row, state);
  }
}
