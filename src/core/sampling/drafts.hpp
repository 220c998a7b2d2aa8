// A checked call that verifies draft tokens, and the rule of its rejection sampling.
#pragma once

#include "core/layout.hpp"
#include "core/sampling/problem.hpp"

namespace softly::core {

/// Position j of request r is row r * (k + 1) + j of `target`, and row r * k + j of `draft`.
struct DraftProblem {
  SampleProblem target;  // its tokens are the call's
  SampleProblem draft;   // the same, but for any draft logits
  bool has_draft_logits;
  int64_t requests;
  int64_t drafts;  // k
  Layout draft_tokens;
  Layout count;  // with a last axis of extent 1

  /// A request's list in one of those two.
  [[nodiscard]] SOFTLY_INLINE static List list_of(const Layout& array, int64_t request) {
    const int last = array.rank - 1;
    int64_t offset = 0;
    for (int d = last - 1; d >= 0; request /= array.extents[d--])
      offset += request % array.extents[d] * array.strides[d];
    return {{static_cast<std::byte*>(array.data) + offset * size_of(array.dtype), array.dtype},
            array.extents[last],
            array.strides[last]};
  }

  SOFTLY_INLINE void put_count(int64_t request, int64_t value) const {
    void* const place = list_of(count, request).data;
    if (count.dtype == Dtype::i32) *static_cast<int32_t*>(place) = int32_t(value);
    if (count.dtype == Dtype::i64) *static_cast<int64_t*>(place) = value;
  }
};

/// Philox's fourth counter word. A draft may have been drawn with the same seed and step, and so with `draw`.
enum class Stream : uint8_t { draw, acceptance, second_draw };

/// Rejection sampling compares the models' shares of a token: its probability times this, rounded down.
constexpr float kWholeShare = 0x1p40F;

/// It is true with chance min(1, target / draft), but never for a token that the draft could not have drawn.
SOFTLY_INLINE bool accepts(uint64_t target_share, uint64_t draft_share, uint64_t random_bits) {
  return draft_share > 0 && detail::point_from_bits(random_bits, draft_share) < target_share;
}

}  // namespace softly::core
