// Each token's chance of being drawn from a row: its share of the kept weight, as a float.
#pragma once

#include "cpu/sampling/draw.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

class Chances {
 public:
  /// The row is still open from its draw.
  Chances(const Row& row, const Draw& draw, float temperature)
      : row_(row),
        draw_(draw),
        weigher_(draw.total == 0 ? 0 : row.max(), draw.total == 0 ? 1 : temperature),
        threshold_(draw.least_kept),
        unit_(draw.total == 0 ? 1 : detail::chance_of_one(draw.total)) {}

  /// Whether all of a piece's are 0.
  [[nodiscard]] bool skips(int32_t piece) const {
    if (draw_.total == 0) return piece != draw_.token / kPieceLength;
    return row_.max_of(piece) < threshold_.for_piece(piece) || weigher_.is_weightless(row_.max_of(piece));
  }

  /// Only one thread at a time may take the pieces of a part.
  void of_piece(int32_t piece, float* to) const {
    if (skips(piece) || draw_.total == 0) {
      __builtin_memset(to, 0, kPieceLength * sizeof *to);
      if (!skips(piece)) to[draw_.token % kPieceLength] = 1;
      return;
    }
    threshold_.filter(piece, row_.read(piece * kPieceLength, kPieceLength), to);
    weigh(weigher_, to, to, kPieceLength);
    const float unit = unit_;
    for (int i = 0; i < kPieceLength; i += kWidth)
      store(to + i, Whole{}, round_down(load(to + i, Whole{})) * unit);
  }

 private:
  static SOFTLY_INLINE Floats round_down(Floats weight) {
    const Floats small = lesser(weight, splat(0x1p23F));  // larger floats are whole
    return weight > small ? weight : __builtin_convertvector(__builtin_convertvector(small, Ints), Floats);
  }

  const Row& row_;
  Draw draw_;
  detail::Weigher weigher_;
  Threshold threshold_;
  float unit_;
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
