// The arithmetic of a softmax with one ordinary scale, in half the instructions of the other forms. It needs no
// accurate rest, so the copies of the maximum are summed with the others. -inf is read as the lowest finite
// number, which weighs 0 too.

// The maximum, halved, from which the weights are found. It may change `held`.
float half_of(uint top) {
  if (kMasked) saturate_piece(top);
  // Beside that maximum -inf would weigh as much as its copies, so they move to 0. No 16-bit number is that low.
  [[dont_flatten]] if (kInputType == kF32 && top == kLowest) {
    [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
      held[pack] = mix(held[pack], uvec4(0), equal(held[pack], uvec4(top)));
    }
  }
  precise float half_top = 0.5 * float_of(is_finite(top) && top != kLowest ? top : 0);
  return half_top;
}

// Half of how far a logit lies below the maximum, up to where its weight is 0.
float half_gap_of(uint logit, float half_top) {
  precise float half_gap = fma(float_of(min(logit, kLowest)), -0.5, half_top);
  return min(half_gap, p.widest_half_gap);
}

vec4 weights_of(uvec4 logits, float half_top) {
  vec4 weights;
  [[unroll]] for (int i = 0; i < 4; ++i) weights[i] = prescaled_power(half_gap_of(logits[i], half_top), p.rate);
  return weights;
}

// A lane's sums of weights, one for each place in a wide pack. Each takes the positions of one remainder modulo the
// team's elements in such packs, in order, however the lanes hold them.
vec4 sums[kJoined];

// Sums the weights, and keeps none. Vulkan's own exp2 is good enough for that, since those that it gets least right
// count least.
void sum_plainly(Team team, float half_top) {
  [[unroll]] for (uint i = 0; i < kJoined; ++i) sums[i] = vec4(0);
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    const uvec4 logits = logits_of(pack, 0);
    precise vec4 weights;
    [[unroll]] for (int i = 0; i < 4; ++i) weights[i] = exp2(half_gap_of(logits[i], half_top) * p.rate);
    precise vec4 sum = pack < kJoined ? weights : sums[pack % kJoined] + weights;
    sums[pack % kJoined] = sum;
  }
  [[unroll]] for (uint i = 0; i < kJoined; ++i) sums[i] *= kPrescale;
}

// Sums the weights, and leaves them in `held`.
void weigh_plainly(Team team, float half_top) {
  [[unroll]] for (uint i = 0; i < kJoined; ++i) sums[i] = vec4(0);
  [[unroll]] for (uint pack = 0; pack < kPacks; ++pack) {
    if (!is_used(team, pack)) break;
    const vec4 weights = weights_of(held[pack], half_top);
    precise vec4 sum = pack < kJoined ? weights : sums[pack % kJoined] + weights;
    sums[pack % kJoined] = sum;
    held[pack] = floatBitsToUint(weights);
  }
}

// Adds the sink's weight, in the lane that has it.
void weigh_extra(Row row, float half_top) {
  precise float sum = sums[0].x + prescaled_power(half_gap_of(row.extra, half_top), p.rate);
  if (kMasked) sums[0].x = sum;
}

// The team's total of those sums.
float total_plainly(Team team) {
  [[dont_flatten]] if (kAccess == kShifted || (kAccess != kWide && kAccess != kPaired && p.sums_exactly)) {
    uvec2 fixed_point = uvec2(0);
    [[unroll]] for (uint i = 0; i < kWideLength; ++i) fixed_point += to_fixed_point(sums[i / 4][i % 4]);
    return exact_team_sum(team, fixed_point);
  }
  precise vec4 four = kJoined == 1 ? sums[0] : sums[0] + sums[kJoined - 1];
  precise float sum = (four.x + four.y) + (four.z + four.w);
  return team_sum(team, vec2(sum, 0)).x;
}

// What turns held words into results, as they are stored. `special` is every result's bits if `factor` is 0.
struct Ending {
  float half_top;
  float factor;
  uint special;
} ending;

uvec4 usual_results(uint pack) {
  if (!kHoldsWords) return held[pack];
  // A driver that saw these logits to be those of the sum would keep them all decoded, so it gets a 0 that it
  // cannot know.
  precise vec4 results = weights_of(logits_of(pack, p.axis_rank - 1), ending.half_top) * ending.factor;
  return floatBitsToUint(results);
}

uvec4 result_words(uint pack) {
  const uint special = kHoldsWords ? ending.special : 0;
  if (kOutputType == kF32) return usual_results(pack) | special;
  return uvec4(encode_pack(kOutputType, usual_results(pack)), encode_pack(kOutputType, usual_results(pack | 1))) |
         (kHoldsWords ? encode_pair(kOutputType, uvec2(special)) : 0);
}
