// Two adjacent 16-bit columns in one team, so that each load and store moves a whole word. A row of the dispatch
// is such a pair. Its columns are worked on in turn, just as they would be alone.

const uint kColumns = kAccess == kPaired ? 2 : 1;

// The words of both columns, and later the results of the first.
uvec4 pairs[kAccess == kPaired ? kPacks : 1];

// States go by columns.
Team column_of(Team team, uint column) {
  team.row = kColumns * team.row + column;
  return team;
}

// The word of a position, in x or out.
uint word_at(Row row, uint slot, uint position) {
  return row.start[slot] / 2 + position * uint(int(p.dims[0].stride.streams[slot]) >> 1);
}

// In a kernel that fits its columns, only the last two packs can reach past the end.
bool is_inside(Team team, uint pack, uint position) {
  return (kFits && kPacks > 4 && pack + 2 < kPacks) || position < team.end;
}

void load_pairs(Team team, Row row) {
  [[unroll]] for (uint pack = 0; pack < pairs.length(); ++pack) {
    const uvec4 positions = positions_of(team, pack);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      pairs[pack][i] = kWordOfMinusInfinity;
      if (is_inside(team, pack, positions[i])) pairs[pack][i] = x_words[word_at(row, kX, positions[i])];
    }
  }
}

void take_column(uint column) {
  [[unroll]] for (uint pack = 0; pack < pairs.length(); ++pack) {
    const uvec4 words = pairs[pack];
    if (column == 1) pairs[pack] = held[pack];
    [[unroll]] for (int i = 0; i < 4; ++i) held[pack][i] = decode_pair(kInputType, words[i])[column];
  }
}

void store_pairs(Team team, Row row) {
  [[unroll]] for (uint pack = 0; pack < pairs.length(); ++pack) {
    const uvec4 positions = positions_of(team, pack);
    [[unroll]] for (int i = 0; i < 4; ++i) {
      const uint word = encode_pair(kOutputType, uvec2(pairs[pack][i], held[pack][i]));
      if (is_inside(team, pack, positions[i])) out_words[word_at(row, kOut, positions[i])] = word;
    }
  }
}
