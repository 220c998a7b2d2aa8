// A checked call that verifies draft tokens, and the rule of its rejection sampling.
#pragma once

#include "core/sampling/problem.hpp"

namespace softly::core {

/// Philox's fourth counter word. A draft may have been drawn with the same seed and step, and so with `draw`.
enum class Stream : uint8_t { draw, acceptance, second_draw };

/// Position j of request r is row r * (k + 1) + j of `target`, and row r * k + j of `draft`.
struct DraftProblem {
  SampleProblem target;  // its tokens are the call's
  SampleProblem draft;   // the same, but for any draft logits
  bool has_draft_logits;

  [[nodiscard]] int64_t requests() const { return target.rows / target.positions; }
};

SOFTLY_INLINE uint64_t random_bits(const SampleProblem& target, int64_t row, Stream stream) {
  return detail::random_bits(target.count(Role::seed, row),
                             uint64_t(target.count(Role::step, row)) + target.position(row),
                             target.draw_index(row) + (uint64_t(stream) << 32));
}

/// Rejection sampling compares the models' shares of a token: its probability times this, rounded down.
constexpr float kWholeShare = 0x1p40F;

/// It is true with chance min(1, target / draft), but never for a token that the draft could not have drawn.
SOFTLY_INLINE bool accepts(uint64_t target_share, uint64_t draft_share, uint64_t random_bits) {
  return draft_share > 0 && detail::point_from_bits(random_bits, draft_share) < target_share;
}

}  // namespace softly::core
