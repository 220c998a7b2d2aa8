// Splits softmax's scale into factors, so that it adds no rounding before the row's maximum is subtracted.
#pragma once

#include <softly/detail/host_device.hpp>

namespace softly::detail {

/// Rounding z = scale * x would cost an error that grows with |z|, where the bound allows only max - z. So
/// only exact factors come before the subtraction, and with W the working type:
///
///     u       = x * sign, or x itself if it is infinite
///     z - max = (u * shrink - max(u) * shrink) * boost * slope
///     max     = max(u) * shrink * boost * slope
template <class W>
struct Scale {
  W sign;    // +-1; a tiny power of two for a tiny scale; 0 for 0
  W shrink;  // 1/2 for a scale under 1, where u - max(u) may overflow although z - max does not; else 1
  W boost;   // 1, or a power of two for a scale beyond W's range
  W slope;   // positive and normal
  W slope2;  // slope * log2(e) with one rounding, for an exponential in base 2

  /// True for every positive scale in ordinary use: a kernel may then skip `sign` and `boost`.
  [[nodiscard]] SOFTLY_INLINE bool plain() const { return sign == 1 && boost == 1; }
};

template <class W>
SOFTLY_INLINE Scale<W> split_scale(double scale) {
  constexpr double kTiny = sizeof(W) == 4 ? 0x1p-100 : 0x1p-900;
  constexpr double kHuge = sizeof(W) == 4 ? 0x1p126 : 0x1p1022;
  constexpr double kLog2e = 1.4426950408889634;
  double sign = scale < 0 ? -1 : 1;
  double slope = scale * sign;
  double boost = 1;
  if (slope < kTiny) {
    slope *= 1 / kTiny;
    sign *= kTiny;
    if (slope < kTiny) {  // no finite input can then move a result
      slope = 1;
      sign = 0;
    }
  } else if (slope > kHuge) {
    boost = kHuge;
    slope *= 1 / kHuge;
    if (slope > kHuge) slope = kHuge;
  }
  const bool small = slope < 1;
  if (small) slope *= 2;
  return {W(sign), W(small ? 0.5 : 1), W(boost), W(slope), W(slope * kLog2e)};
}

}  // namespace softly::detail
