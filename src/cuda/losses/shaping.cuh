// Applies the scale's sign and the softcap to a logit x, which gives the value u that the losses reduce:
//
//   u = x * sign(scale)                      without softcap
//   u = softcap * tanh(scale * x / softcap)  with it
//
// The first is exact, and the scale's magnitude is applied only after the maximum has been subtracted.
#pragma once

#include "cuda/losses/state.cuh"
#include "cuda/rows/factors.cuh"

namespace softly::cuda::losses {

template <class W>
class Shaping {
 public:
  explicit Shaping(const LossProblem& problem)
      : caps_(problem.softcap > 0),
        sign_(caps_ ? (problem.scale < 0 ? -1 : 1) : detail::split_scale<W>(problem.scale).sign),
        size_(W(fabs(problem.scale))),
        cap_(saturate<W>(problem.softcap)),
        rate_(caps_ ? saturate<W>(fabs(problem.scale) / problem.softcap) : 0) {}

  [[nodiscard]] SOFTLY_INLINE bool caps() const { return caps_; }
  [[nodiscard]] bool changes_nothing() const { return !caps_ && sign_ == 1; }

  /// The first step applies the sign, and lets infinities pass. The second is monotonic, so a row's maximum
  /// can be found between the two.
  [[nodiscard]] SOFTLY_DEVICE W oriented(W x) const { return isinf(x) ? x : x * sign_; }

  /// The second step applies the softcap, and leaves -inf as it is. `most` is the u of the row's largest
  /// logit, which no other may pass by its rounding.
  [[nodiscard]] SOFTLY_DEVICE W capped(W v, W most = kInfinity<W>) const {
    if (!caps_) return v;
    // Below this, tanh(y) rounds to y. Leaving cap_ out there also serves a softcap beyond W's range.
    constexpr W kStraight = sizeof(W) == 4 ? 0x1p-13 : 0x1p-28;
    const W y = v * rate_;
    const W u = v == kInfinity<W> ? cap_ : fabs(y) < kStraight ? v * size_ : cap_ * tanh(y);
    return v == -kInfinity<W> ? v : u > most ? most : u;
  }

  /// Multiplies a gradient by the softcap's slope at x. A 0 stays 0, whatever x is.
  [[nodiscard]] SOFTLY_DEVICE W through_cap(W gradient, W x) const {
    if (!caps_) return gradient;
    // The slope 1 - tanh(y)^2 would cancel for a large y. With e = exp(-2 |y|), it is 4 e / (1 + e)^2.
    const W e = isinf(x) ? 0 : power_of_two(-fabs(x * rate_), W(2 * 1.4426950408889634), 0);
    const W share = reciprocal(1 + e);
    return gradient == 0 ? gradient : gradient * (4 * e * share * share);
  }

 private:
  bool caps_;
  W sign_;
  W size_;
  W cap_;
  W rate_;
};

}  // namespace softly::cuda::losses
