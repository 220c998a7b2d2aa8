// Where a row lies, and what its options say about it.

// With softcap, a bias or a sink the contract lets z be rounded, and lanes hold z / 2^kHeadroom, in which the
// sum of two finite terms cannot overflow. Otherwise they hold x, with at most its sign changed, and the scale
// multiplies only differences.
const int kHeadroom = 24;
const uint kLargestHeld = kLargest - (kHeadroom << 23);

struct Row {
  uvec4 start;  // in each stream
  uint source;  // where a gradient's x starts, or for logsumexp's its upstream
  uint begin;   // the positions of the piece that lengths, causal and window keep
  uint end;
  Wide scale;
  Wide bias_scale;
  Wide slope;  // from differences of held logits to differences of z; not negative
  uint extra;  // one more held logit: the sink, or kNan if a scale spoils the row
};

bool rounds() { return kHasOptions && p.rounds; }

PerSlot advance(PerSlot offsets, uint steps, PerSlot stride) {
  offsets.streams += steps * stride.streams;
  offsets.rows[0] += steps * stride.rows[0];
  offsets.rows[1] += steps * stride.rows[1];
  return offsets;
}

// Walks `index` steps through dims [first, end). Offsets wrap around, so a stride may be negative.
PerSlot walk(PerSlot offsets, uint index, uint first, uint end) {
  for (uint d = first; d + 1 < end; ++d) {
    const uint above = index / p.dims[d].extent;
    offsets = advance(offsets, index - above * p.dims[d].extent, p.dims[d].stride);
    index = above;
  }
  return advance(offsets, index, p.dims[end - 1].stride);
}

// Where an element lies in each stream.
uvec4 locate(Row row, uint position) {
  if (kAccess != kScattered) return row.start + position * p.dims[0].stride.streams;
  return walk(PerSlot(row.start, uvec4[](uvec4(0), uvec4(0))), position, 0, p.axis_rank).streams;
}

// count + shift + query, clamped to [0, p.row_length]. `count` has 64 bits and `shift` 96, both with a sign.
uint position_at(uvec2 count, uvec4 shift, uint query) {
  uvec4 carry;
  const uint low = uaddCarry(uaddCarry(count.x, shift.x, carry[0]), query, carry[1]);
  const uint middle = uaddCarry(uaddCarry(count.y, shift.y, carry[2]), carry[0] + carry[1], carry[3]);
  const int high = (int(count.y) >> 31) + int(shift.z + carry[2] + carry[3]);
  return high < 0 ? 0 : high > 0 || middle != 0 ? p.row_length : min(low, p.row_length);
}

// The host has put a count that is one number into the shift.
uvec2 read_count(uint slot, PerSlot offsets) {
  return has(slot) ? load_option(slot, at(offsets, slot)) : uvec2(0);
}

// Replaces `scale` if the row has its own. False if that is not finite.
bool read_scale(uint slot, PerSlot offsets, inout Wide scale) {
  if (!has(slot)) return true;
  const uvec2 words = load_option(slot, at(offsets, slot));
  const uint bits = decode_real(slot, words);
  scale = at(p.type, slot) == kF64 ? widen_f64(words) : widen(bits);
  return is_finite(bits);
}

uint read_sink(PerSlot offsets) {
  const uint sink = has(kSink) ? decode_real(kSink, load_option(kSink, at(offsets, kSink))) : p.sink;
  return is_finite(sink) ? narrow(shift(widen(sink), -kHeadroom)) : is_nan(sink) ? kNan : sink;
}

Row read_row(Team team) {
  const PerSlot offsets = walk(p.origin, team.row, p.axis_rank, p.rank);
  Row row;
  row.start = offsets.streams;
  row.source = at(offsets, kSource);
  row.begin = 0;
  row.end = team.busy ? team.end : 0;
  row.scale = Wide(p.scale_fraction, p.scale_exponent);
  row.bias_scale = Wide(p.bias_scale_fraction, p.bias_scale_exponent);
  row.extra = kMinusInfinity;
  if (kHasOptions) {
    const uvec2 query_start = read_count(kQueryStart, offsets);
    const uint query = at(offsets, kQuery);
    row.end = min(row.end, position_at(read_count(kLengths, offsets), p.lengths_shift, 0));
    row.end = min(row.end, position_at(query_start, p.diagonal_shift, query));
    row.begin = min(row.end, position_at(query_start, p.window_shift, query));
    if (p.takes_sink && team.piece == 0 && team.lane == 0) row.extra = read_sink(offsets);
    if (kGeneral && !read_scale(kScale, offsets, row.scale)) row.extra = kNan;
    if (!read_scale(kBiasScale, offsets, row.bias_scale)) row.extra = kNan;
  }
  row.slope = rounds() ? Wide(1, kHeadroom) : Wide(abs(row.scale.fraction), row.scale.exponent);
  return row;
}
