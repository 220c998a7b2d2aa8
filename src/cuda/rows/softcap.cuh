// The softcap, cap * tanh(scale * x / cap), and its slope. -inf stays, +inf gives the cap, and the slope at
// both is 0.
#pragma once

#include <softly/detail/host_device.hpp>

#include "cuda/rows/lanes.cuh"

namespace softly::cuda {

/// With y = scale * x / cap, most logits have |y| < kNear, where a short formula serves in f32. An element
/// has the same bits whichever way its neighbours make it take.
template <class W>
class Softcap {
 public:
  /// The results are multiplied by `unit`, a power of two.
  SOFTLY_INLINE Softcap(double cap, double scale, double unit)
      : rate_(cap > 0 ? saturate<W>(scale / cap) : 0),
        gain_(saturate<W>(scale * unit)),
        cap_(saturate<W>(cap * unit)),
        limit_(sizeof(W) == 4 ? saturate<W>(fmin(kNear * cap, double{FLT_MAX} / 2) / fabs(scale)) : 0) {}

  /// Calls `body(near)`, with a Flag that is true if the short formula serves for all that `each(f)` calls f
  /// with.
  template <class Each, class Body>
  SOFTLY_DEVICE void with_range(Each each, Body body) const {
    bool near = sizeof(W) == 4;
    each([&](W x) { near &= fabs(x) < limit_; });
    with_flag(near, body);
  }

  /// Within 2 ulp.
  template <class Near>
  [[nodiscard]] SOFTLY_DEVICE W logit(W x, Near near) const {
    const W y = x * rate_;
    if (near) return x * gain_ * ratio(y);
    // y underflows beside a huge cap, so a small one is left out of the result.
    const W scaled = fmin(fmax(x * gain_, kLowest<W>), -kLowest<W>);
    W capped;
    if constexpr (sizeof(W) == 4) {
      const W d = decay(y);
      const W far = copysign(fma(-2 * d, rough_reciprocal(1 + d), W{1}), y) * cap_;
      const W close = scaled * ratio(y);
      capped = is_near(x) ? close : far;
    } else {
      capped = fabs(y) < 0x1p-28 ? scaled : tanh(y) * cap_;
    }
    return x == kInfinity<W> ? cap_ : x == -kInfinity<W> ? x : capped;
  }

  /// 1 - tanh(y)^2, within 5 + 6 |y| ulp.
  template <class Near>
  [[nodiscard]] SOFTLY_DEVICE W slope(W x, Near near) const {
    const W y = x * rate_;
    const W capped = y * ratio(y);
    const W close = fma(-capped, capped, W{1});
    if (near) return close;
    const W d = isinf(x) ? 0 : decay(y);
    const W share = reciprocal(1 + d);
    const W far = 4 * d * share * share;
    return is_near(x) ? close : far;
  }

  /// Caps a stream of some Held registers.
  template <class Held>
  SOFTLY_DEVICE void apply(Held& held, int stream = 0) const {
    each_slot(
        held, held.values[stream], [&](W x, auto near) { return logit(x, near); },
        [&](int i, W capped) { held.values[stream][i] = capped; });
  }

  /// Multiplies the first stream by the slopes at `x`.
  template <class Held, class Logits>
  SOFTLY_DEVICE void apply_slopes(Held& held, const Logits& x) const {
    each_slot(
        held, x, [&](W one, auto near) { return slope(one, near); },
        [&](int i, W factor) { held.values[0][i] *= factor; });
  }

 private:
  static constexpr double kNear = 1.25;

  /// tanh(y) / y for |y| < 1.5, by a minimax fit of 1 + t * p(t) / q(t) in t = y^2.
  static SOFTLY_DEVICE float ratio(float y) {
    const float t = y * y;
    const float p = fmaf(t, -0.0145307435F, -0.33333322F);
    const float q = fmaf(fmaf(t, 0.015534826F, 0.44359028F), t, 1);
    return fmaf(t * p, rough_reciprocal(q), 1);
  }

  /// Calls `use(slot, function(x[slot], near))`. The long way is seldom needed, so its loop is not unrolled,
  /// and works in local memory.
  template <class Held, class Logits, class Function, class Use>
  SOFTLY_DEVICE void each_slot(const Held& held, const Logits& x, Function function, Use use) const {
    with_range([&](auto visit) { held.each([&](int i) { visit(x[i]); }); },
               [&](auto near) {
                 if constexpr (decltype(near){}) {
                   held.each([&](int i) { use(i, function(x[i], near)); });
                 } else {
                   std::decay_t<decltype(held.values[0])> copy;
                   int count = 0;
                   held.each([&](int i) {
                     copy[i] = x[i];
                     count = i + 1;
                   });
                   W* const items = opaque(&copy[0]);  // or the copy would take registers, and others spill
#pragma unroll 2
                   for (int i = 0; i < count; ++i) items[i] = function(items[i], near);
                   held.each([&](int i) { use(i, copy[i]); });
                 }
               });
  }

  /// exp(-2 |y|), of which tanh and its slope are rational functions that do not cancel for a large y.
  static SOFTLY_DEVICE W decay(W y) { return power_of_two(-fabs(y), W(2 * 1.4426950408889634), 0); }

  [[nodiscard]] SOFTLY_DEVICE bool is_near(W x) const {
    return sizeof(W) == 4 && (fabs(x) < limit_ || fabs(x * rate_) < W{1});
  }

  W rate_;
  W gain_;
  W cap_;
  W limit_;  // an x below it is near, and cannot overflow
};

}  // namespace softly::cuda
