// Assigns rows to teams, and reduces within a team. A team is the lanes that hold one piece of one row: a
// power of two of them, within one workgroup, and perhaps in several subgroups.

struct Team {
  uint thread;  // within the workgroup
  uint lane;    // within the team
  uint lane_bits;
  uint row;
  uint piece;
  uint first;  // the piece's positions
  uint end;
  bool busy;  // an idle team repeats the last row, to keep step at the barriers, and writes nothing
};

// Unless a pipeline requires full subgroups, a driver may fill each as it likes. None holds more than
// gl_SubgroupSize threads, so this count proves that all are full.
bool has_full_subgroups() { return gl_NumSubgroups * gl_SubgroupSize == gl_WorkGroupSize.x; }

// The threads that can shuffle with each other. Without full subgroups, every exchange goes through shared memory.
uint subgroup_width() { return has_full_subgroups() ? gl_SubgroupSize : 1; }

uint thread_number() {
  return has_full_subgroups() ? gl_SubgroupID * gl_SubgroupSize + gl_SubgroupInvocationID : gl_LocalInvocationIndex;
}

uint lane_shift() { return kMovesPacks ? 0 : p.lane_shift; }

// The first and the second reading of split rows, which a kernel that fits its rows never gets.
bool saves_state() { return !kFits && p.saves_at != kNowhere; }
bool knows_state() { return !kFits && p.whole_at != kNowhere; }

// A dispatch on two axes may have a few more workgroups than p.row_groups * p.pieces.
uint launched_group() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

// A thread's lane is `lane_bits` bits of its number, from bit lane_shift() up. The other bits pick the row.
Team find_team(uint lane_bits) {
  const uint thread = thread_number();
  // A second reading goes backwards, so it starts with what the first left in the cache.
  const uint group = knows_state() ? p.row_groups * p.pieces - 1 - launched_group() : launched_group();
  uint piece = 0;
  if (!kFits && p.pieces > 1) piece = group / p.row_groups;
  const uint across = gl_WorkGroupSize.x >> lane_bits;
  const uint place = lane_shift() == 0 ? thread >> lane_bits : thread & (across - 1);
  const uint row = (group - piece * p.row_groups) * across + (kOneTeam && across == 1 ? 0 : place);
  const uint lane = thread >> lane_shift() & ((1u << lane_bits) - 1);
  const uint first = piece * p.piece_length;
  const uint end = min(first + p.piece_length, p.row_length);
  return Team(thread, lane, lane_bits, min(row, p.rows - 1), piece, first, end, row < p.rows);
}

shared uvec2 exchanged[2][gl_WorkGroupSize.x];
uint exchange_turn = 0;

const uint kLargestOf = 0, kSumOfFloats = 1, kSumOfIntegers = 2;

uvec2 combine(uvec2 a, uvec2 b, uint how) {
  precise vec2 sum = uintBitsToFloat(a) + uintBitsToFloat(b);
  return how == kSumOfFloats ? floatBitsToUint(sum) : how == kSumOfIntegers ? a + b : uvec2(max(int(a.x), int(b.x)), 0);
}

// Combines the threads of a subgroup whose numbers differ only in the bits from `bit` up to `end`.
uvec2 shuffle_tree(uvec2 value, uint bit, uint end, uint how) {
  for (; bit < end; bit *= 2) {
    value = combine(value, uvec2(subgroupShuffleXor(value.x, bit), subgroupShuffleXor(value.y, bit)), how);
  }
  return value;
}

// Gives every lane the result. The tree pairs lanes that differ in bit 0, then in bit 1, and so on, whether
// they share a subgroup or not, so the subgroup's size cannot change a sum. The whole workgroup must call it.
uvec2 reduce(Team team, uvec2 value, uint how) {
  const uint end = 1u << (lane_shift() + team.lane_bits);
  value = shuffle_tree(value, 1u << lane_shift(), min(end, subgroup_width()), how);
  for (uint bit = max(1u << lane_shift(), subgroup_width()); bit < end; exchange_turn ^= 1) {
    exchanged[exchange_turn][team.thread] = value;
    barrier();  // no lane reads before its partner has written, or writes here again before the next barrier
    if (lane_shift() == 0 && subgroup_width() > 1) {
      // A subgroup's threads all hold one value, so each fetches another subgroup's, and shuffles go on.
      const uint count = min(end >> findLSB(bit), subgroup_width());
      value = exchanged[exchange_turn][(team.thread & -(bit * count)) + (team.thread & (count - 1)) * bit];
      value = shuffle_tree(value, 1, count, how);
      bit *= count;
    } else {
      value = combine(value, exchanged[exchange_turn][team.thread ^ bit], how);
      bit *= 2;
    }
  }
  return value;
}

uint team_max(Team team, uint bits) {
  return flip_negative(reduce(team, uvec2(flip_negative(bits), 0), kLargestOf).x);
}

vec2 team_sum(Team team, vec2 terms) { return uintBitsToFloat(reduce(team, floatBitsToUint(terms), kSumOfFloats)); }

// A prescaled sum of up to 64 weights in fixed point: as 2^-16 of its first word, plus 2^-34 of its signed second.
uvec2 to_fixed_point(float sum) {
  const float kRounder = 1.5 * exp2(23.);  // adding it leaves an integer in the low bits
  precise float high = fma(sum, exp2(16.) / kPrescale, kRounder);
  precise float low = fma(fma(sum, exp2(16.) / kPrescale, kRounder - high), exp2(18.), kRounder);
  return uvec2(bits_of(high), bits_of(low)) - bits_of(kRounder);
}

// The prescaled total of such numbers, of up to 2^15 weights. Integers add up alike in any order, so it does not
// matter which lane holds which.
float exact_team_sum(Team team, uvec2 fixed_point) {
  const uvec2 total = reduce(team, fixed_point, kSumOfIntegers);
  precise float sum = fma(float(int(total.y)), exp2(-18.), float(total.x)) * (kPrescale / exp2(16.));
  return sum;
}
