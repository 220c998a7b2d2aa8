// Division by a number that is known before a launch, as a multiplication. A GPU has no instruction that
// divides integers.
#pragma once

#include <softly/detail/host_device.hpp>

#include <cstdint>

namespace softly::cuda {

/// A small positive number, which divides in one instruction.
struct Divisor {
  int value;
  uint32_t reciprocal;

  SOFTLY_INLINE constexpr explicit Divisor(int value = 1)
      : value(value), reciprocal(((1U << 31) - 1) / uint32_t(value) + 1) {}

  /// For 0 <= n < 2^31 / value.
  [[nodiscard]] SOFTLY_INLINE int divide(int n) const { return int(uint64_t{2U * n} * reciprocal >> 32); }
};

/// Granlund and Montgomery's method, for any divisor from 2 up and any dividend that leaves the Word's top
/// bit clear. Without a divisor, every quotient is 0.
template <class Word>
class WideDivisor {
 public:
  WideDivisor() = default;

  explicit WideDivisor(uint64_t value) : shift_(63 - __builtin_clzll((value - 1) | 1)) {
    reciprocal_ = Word(((__uint128_t{1} << (8 * sizeof(Word) + shift_)) - 1) / value + 1);
  }

#ifdef __CUDACC__
  [[nodiscard]] __device__ __forceinline__ Word divide(Word n) const {
    if constexpr (sizeof(Word) == 4) {
      return __umulhi(n, reciprocal_) >> shift_;
    } else {
      return __umul64hi(n, reciprocal_) >> shift_;
    }
  }
#endif

 private:
  Word reciprocal_ = 0;
  int shift_ = 0;
};

}  // namespace softly::cuda
