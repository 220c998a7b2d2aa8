// Applies the scale's sign and the softcap to a logit x, which gives the value u that the losses reduce:
//
//   u = x * sign(scale)                      without softcap
//   u = softcap * tanh(scale * x / softcap)  with it
//
// The first is exact, and the scale's magnitude is applied only after the maximum has been subtracted.
#pragma once

#include "cuda/losses/state.cuh"
#include "cuda/rows/softcap.cuh"

namespace softly::cuda::losses {

template <class W>
class Shaping {
 public:
  explicit Shaping(const LossProblem& problem)
      : caps_(problem.softcap > 0),
        sign_(caps_ ? (problem.scale < 0 ? -1 : 1) : detail::split_scale<W>(problem.scale).sign),
        softcap_(problem.softcap, fabs(problem.scale), 1) {}

  [[nodiscard]] SOFTLY_DEVICE bool caps() const { return caps_; }
  [[nodiscard]] SOFTLY_DEVICE bool turns() const { return sign_ != 1; }

  /// The first step applies the sign, and lets infinities pass. The second is monotonic, so a row's maximum
  /// can be found between the two.
  [[nodiscard]] SOFTLY_DEVICE W oriented(W x) const { return isinf(x) ? x : x * sign_; }
  [[nodiscard]] SOFTLY_DEVICE W capped(W v) const { return caps_ ? softcap_.logit(v, false) : v; }
  [[nodiscard]] SOFTLY_DEVICE const Softcap<W>& softcap() const { return softcap_; }

  /// Calls `body(u, slope)` with both steps' results for some logits, where the row's maximum was found
  /// between the two. `most(i)` is its u, which no other may pass by its rounding. `slope(i)` is the
  /// softcap's at one of them.
  template <int N, class Most, class Body>
  SOFTLY_DEVICE void shape(Values<W, N> x, Most most, Body body) const {
    if (turns()) unrolled<N>([&](int i) { x[i] = oriented(x[i]); });
    if (!caps_) return body(x, [](int /*i*/) { return W{1}; });
    softcap_.with_range([&](auto visit) { unrolled<N>([&](int i) { visit(x[i]); }); },
                        [&](auto near) {
                          const auto u = generate<N>([&](int i) {
                            const W capped = softcap_.logit(x[i], near);
                            return near ? fmin(capped, most(i)) : capped > most(i) ? most(i) : capped;
                          });
                          body(u, [&](int i) { return softcap_.slope(x[i], near); });
                        });
  }

 private:
  bool caps_;
  W sign_;
  Softcap<W> softcap_;
};

}  // namespace softly::cuda::losses
