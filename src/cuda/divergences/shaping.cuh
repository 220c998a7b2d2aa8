// The elementary functions that the divergences' formulas take on CUDA, and one side's scale and softcap.
#pragma once

#include "cuda/rows/softcap.cuh"

namespace softly::cuda::divergences {

template <class Number>
struct Math {
  using W = Number;
  using V = Number;

  static SOFTLY_DEVICE V of(W value) { return value; }
  static SOFTLY_DEVICE V fma(V a, V b, V c) { return ::fma(a, b, c); }
  static SOFTLY_DEVICE V larger(V a, V b) { return detail::device::larger(a, b); }
  static SOFTLY_DEVICE V magnitude(V v) { return fabs(v); }

  static SOFTLY_DEVICE V exp2(V t) {
    if constexpr (sizeof(W) == 8) {
      return power_of_two(t, 1.0, 0.0);
    } else {
      asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(t));
      return t;
    }
  }

  /// In f32 its error is 2^-22, or that share of a larger result.
  static SOFTLY_DEVICE V log2(V x) {
    if constexpr (sizeof(W) == 8) {
      return ::log2(x);
    } else {
      asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
      return x;
    }
  }
};

/// Few calls have either, so the functions for packs stay out of the kernels' loops.
template <class W>
struct Shaping {
  W scale;
  bool caps;
  Softcap<W> softcap;

  Shaping(double scale, double cap) : scale(W(scale)), caps(cap > 0), softcap(cap, scale, 1) {}

  template <int N>
  [[nodiscard]] __device__ __noinline__ Values<W, N> shaped(Values<W, N> x) const {
    if (!caps) return generate<N>([&](int i) { return x[i] * scale; });
    softcap.with_range([&](auto visit) { unrolled<N>([&](int i) { visit(x[i]); }); },
                       [&](auto near) { unrolled<N>([&](int i) { x[i] = softcap.logit(x[i], near); }); });
    return x;
  }

  template <int N>
  [[nodiscard]] __device__ __noinline__ Values<W, N> slopes(Values<W, N> x) const {
    return generate<N>([&](int i) { return softcap.slope(x[i], false); });
  }
};

}  // namespace softly::cuda::divergences
