// Assigns rows to teams, and reduces within a team. A team is the lanes that hold one piece of one row: a
// power of two of them, within one workgroup, and perhaps in several subgroups.

struct Team {
  uint thread;  // within the workgroup
  uint lane;    // within the team
  uint row;
  uint piece;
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

uint lane_shift() { return kAccess == kWide ? 0 : p.lane_shift; }

// A dispatch on two axes may have a few more workgroups than p.row_groups * p.pieces.
uint launched_group() { return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x; }

// A thread's lane is p.lane_bits bits of its number, from bit lane_shift() up. The other bits pick the row.
Team find_team() {
  const uint thread = thread_number();
  // A second reading goes backwards, so it starts with what the first left in the cache.
  const uint group = p.whole_at != kNowhere ? p.row_groups * p.pieces - 1 - launched_group() : launched_group();
  uint piece = 0;
  if (p.pieces > 1) piece = group / p.row_groups;
  const uint across = gl_WorkGroupSize.x >> p.lane_bits;
  const uint place = lane_shift() == 0 ? thread >> p.lane_bits : thread & (across - 1);
  const uint row = (group - piece * p.row_groups) * across + place;
  const uint lane = thread >> lane_shift() & ((1u << p.lane_bits) - 1);
  return Team(thread, lane, min(row, p.rows - 1), piece, row < p.rows);
}

shared uvec2 exchanged[2][gl_WorkGroupSize.x];
uint exchange_turn = 0;

uvec2 combine(uvec2 a, uvec2 b, bool adds) {
  precise vec2 sum = uintBitsToFloat(a) + uintBitsToFloat(b);
  return adds ? floatBitsToUint(sum) : uvec2(max(int(a.x), int(b.x)), 0);
}

// Gives every lane the result. The tree pairs lanes that differ in bit 0, then in bit 1, and so on, whether
// they share a subgroup or not, so the subgroup's size cannot change a sum. The whole workgroup must call it.
uvec2 reduce(Team team, uvec2 value, bool adds) {
  const uint end = 1u << (lane_shift() + p.lane_bits);
  uint bit = 1u << lane_shift();
  for (; bit < min(end, subgroup_width()); bit *= 2) {
    value = combine(value, uvec2(subgroupShuffleXor(value.x, bit), subgroupShuffleXor(value.y, bit)), adds);
  }
  for (; bit < end; bit *= 2) {
    exchanged[exchange_turn][team.thread] = value;
    barrier();  // no lane reads before its partner has written, or writes here again before the next barrier
    value = combine(value, exchanged[exchange_turn][team.thread ^ bit], adds);
    exchange_turn ^= 1;
  }
  return value;
}

uint team_max(Team team, uint bits) {
  return flip_negative(reduce(team, uvec2(flip_negative(bits), 0), false).x);
}

vec2 team_sum(Team team, vec2 terms) { return uintBitsToFloat(reduce(team, floatBitsToUint(terms), true)); }
