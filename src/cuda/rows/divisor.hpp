// Division by a number that is known before a launch, as a multiplication. A GPU has no instruction that
// divides integers.
#pragma once

#include <softly/detail/host_device.hpp>

#include <cstdint>
#include <type_traits>

namespace softly::cuda {

/// A small positive number, which divides in one instruction.
struct Divisor {
  int value = 1;
  uint32_t reciprocal = 1U << 31;

  Divisor() = default;
  SOFTLY_INLINE constexpr explicit Divisor(int value)
      : value(value), reciprocal(((1U << 31) - 1) / uint32_t(value) + 1) {}

  /// For 0 <= n < 2^31 / value.
  [[nodiscard]] SOFTLY_INLINE int divide(int n) const { return int(uint64_t{2U * n} * reciprocal >> 32); }
};

/// Granlund and Montgomery's method, for any divisor from 2 up and any dividend that leaves the Word's top
/// bit clear. Without a divisor, every quotient is 0.
template <class Word>
class WideDivisor {
  using Wider = std::conditional_t<sizeof(Word) == 4, uint64_t, __uint128_t>;
  static constexpr int kBits = 8 * sizeof(Word);

 public:
  WideDivisor() = default;

  explicit WideDivisor(uint64_t value) : shift_(63 - __builtin_clzll((value - 1) | 1)) {
    reciprocal_ = Word(((Wider{1} << (kBits + shift_)) - 1) / value + 1);
  }

  [[nodiscard]] SOFTLY_INLINE Word divide(Word n) const {
#ifdef __CUDA_ARCH__
    if constexpr (kBits == 32) return __umulhi(n, reciprocal_) >> shift_;
#endif
    return Word(Wider{n} * reciprocal_ >> kBits) >> shift_;
  }

 private:
  Word reciprocal_ = 0;
  int shift_ = 0;
};

}  // namespace softly::cuda
