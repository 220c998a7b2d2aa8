// token_stats at temperature 0, where a row is greedy: its argmax has all the probability.
#pragma once

#include "core/losses/problem.hpp"

namespace softly::core::loss {

/// The argmax of some of a row's classes: the largest logit, and of equal ones the lowest id. It is all that
/// a greedy row's state holds, and it merges to the same in any order.
template <class W>
struct Leader {
  W logit;  // NaN if any of the classes' is, and -inf if there are none
  // The id, in two halves that an f32 holds exactly for any vocabulary of up to 2^48 classes.
  W id_high;
  W id_low;

  static SOFTLY_INLINE Leader of(W logit, int64_t id) {
    return {logit, W(id >> 24), W(int32_t(id & 0xffffff))};
  }
  static SOFTLY_INLINE Leader none() { return {-W(__builtin_inf()), 0, 0}; }

  /// Whether a class with `logit` takes the lead from one with `leading` and a lower id.
  // NOLINTNEXTLINE(misc-redundant-expression): that is the test for NaN, on the host and on a GPU
  static SOFTLY_INLINE bool overtakes(W logit, W leading) { return logit > leading || logit != logit; }

  [[nodiscard]] SOFTLY_INLINE Leader merged(const Leader& other) const {
    const bool earlier = other.id_high < id_high || (other.id_high == id_high && other.id_low < id_low);
    return overtakes(other.logit, logit) || (other.logit == logit && earlier) ? other : *this;
  }

  // These two are for the leader of a whole row.

  /// False if the row has a NaN, or nothing above -inf. Its results are then NaN.
  [[nodiscard]] SOFTLY_INLINE bool valid() const { return logit > none().logit; }

  [[nodiscard]] SOFTLY_INLINE W logprob(int64_t id) const {
    const Leader asked = of(logit, id);
    return asked.id_high == id_high && asked.id_low == id_low ? 0 : none().logit;
  }
};

/// A greedy row's state has its leader's logit in kStateMax, and the id in two fields that only label
/// smoothing uses otherwise. A merge, which knows no temperature, tells it by this value in kStateRate.
constexpr float kGreedyRate = -1;
constexpr StateField kStateIdHigh = kStateGaps;
constexpr StateField kStateIdLow = kStateMass;

}  // namespace softly::core::loss
