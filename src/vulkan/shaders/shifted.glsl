// Rows that are not whole packs, moved 16 aligned bytes at a time all the same. The lanes take the packs that
// memory has, so a piece's elements lie some slots further along. x and out have one type and one alignment.

// The place within the piece of the first element of a lane's wide pack. The first of all may be negative.
int place_of(Team team, Row row, uint wide) {
  return int(((wide << team.lane_bits) + team.lane) * kWideLength - row.start[kX] % kWideLength);
}

// In a kernel that fits its rows, only the last four packs can reach past the end.
bool may_be_last(uint wide) { return !kFits || wide * kJoined + 4 >= kPacks; }

bool is_ragged(int place, uint wide, int count) {
  return (wide == 0 && place < 0) || (may_be_last(wide) && place + int(kWideLength) > count);
}

// What lies outside the piece becomes -inf.
uvec4 masked(uvec4 words, int place, int count) {
  const uvec4 places = uint(place) + kJoined * uvec4(0, 1, 2, 3);
  const uvec4 low = mix(uvec4(0), uvec4(kJoined == 1 ? ~0u : 0xffffu), lessThan(places, uvec4(count)));
  const uvec4 high = mix(uvec4(0), uvec4(kJoined == 1 ? 0 : 0xffff0000u), lessThan(places + 1, uvec4(count)));
  return (words & (low | high)) | (kWordOfMinusInfinity & ~(low | high));
}

void load_shifted(Team team, Row row) {
  const int count = int(team.end - team.first);
  uvec4 loaded[kPacks / kJoined];
  [[unroll]] for (uint wide = 0; wide < kPacks / kJoined; ++wide) {
    const int place = place_of(team, row, wide);
    loaded[wide] = uvec4(kWordOfMinusInfinity);
    if (!may_be_last(wide) || place < count) loaded[wide] = load_x_wide(row.start[kX] + team.first + place);
  }
  [[unroll]] for (uint wide = 0; wide < kPacks / kJoined; ++wide) {
    const int place = place_of(team, row, wide);
    [[dont_flatten]] if (place < count && is_ragged(place, wide, count)) loaded[wide] = masked(loaded[wide], place, count);
    hold_wide(wide, loaded[wide]);
  }
}

// Stores the first or the last `count` elements of the wide pack at `offset`, in at most three stores. A store of
// part of a memory sector takes as long as one of all of it.
void store_end(uint offset, uvec4 words, uint count, bool first) {
  const uint halves = count * (2 / kJoined);
  const bool four = (halves & 4) != 0, two = (halves & 2) != 0;
  if (four) out_pairs[offset / kWideLength * 2 + uint(!first)] = first ? words.xy : words.zw;
  const uint pair_at = offset / kJoined + (four == first ? 2 : 0);
  const uvec2 pair = four == first ? words.zw : words.xy;
  if (two) out_words[pair_at + uint(!first)] = first ? pair.x : pair.y;
  const uint word = two == first ? pair.y : pair.x;
  if ((halves & 1) != 0) store_out((pair_at + uint(two == first)) * 2 + uint(!first), first ? word : word >> 16);
}

// For the first pack of a piece, whose place is negative.
void store_head(uint start, uvec4 words, int place, int count) {
  [[dont_flatten]] if (place + int(kWideLength) <= count) {
    store_end(start + place, words, kWideLength + place, false);
  } else {
    for (; place < count; ++place) {
      if (place >= 0) store_out(start + place, words.x);
      words = kJoined == 1 ? words.yzwx : words >> 16 | words.yzwx << 16;
    }
  }
}

// The piece's last pack may be any lane's in several turns. It is put aside, so that one piece of code stores it.
void store_shifted(Team team, Row row) {
  const int count = int(team.end - team.first);
  const uint start = row.start[kOut] + team.first;
  uvec4 last_words;
  int last_place = count;
  [[unroll]] for (uint wide = 0; wide < kPacks / kJoined; ++wide) {
    if (!is_used(team, wide * kJoined)) break;
    const int place = place_of(team, row, wide);
    const uvec4 words = result_words(wide * kJoined);
    if (!is_ragged(place, wide, count)) {
      out_quads[(start + place) / kWideLength] = words;
    } else if (wide == 0 && place < 0) {
      store_head(start, words, place, count);
    } else if (place < count) {
      last_words = words;
      last_place = place;
    }
  }
  if (last_place < count) store_end(start + last_place, last_words, count - last_place, true);
}
