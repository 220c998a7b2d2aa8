// A token's weight in sampling: the integer floor(2^40 * exp((z - max) / temperature)), with the same bits on
// every back end.
#pragma once

#include <softly/detail/rank.hpp>
#include <softly/detail/rounding.hpp>

namespace softly::detail {

/// The weight of a row's maximum. That of 2^23 such tokens still fits in 64 bits.
constexpr uint64_t kFullWeight = uint64_t{1} << 40;

/// Under this temperature a row is greedy: it gives its first token in rank, and has no weights.
constexpr float kLeastTemperature = 1e-30F;

/// Weighs the tokens of one row.
///
/// Before it is rounded down, a weight's relative error is under (2 + 2 * (max - z) / temperature) * 2^-23.
/// The maximum weighs exactly kFullWeight, and -inf weighs 0. A larger z never weighs less, so every filter
/// keeps the tokens down to some rank. Nothing needs subnormal numbers to be flushed.
class Weigher {
 public:
  /// `max` is finite, and `temperature` at least kLeastTemperature.
  SOFTLY_INLINE Weigher(float max, float temperature)
      : shrink_(temperature > 0x1p64F ? 0.25F : 1.0F),
        offset_(-max * shrink_),
        rate_(temperature == 1 ? kLog2e : ScalarMath::divide(kLog2e, temperature * shrink_)) {}

  /// The weight of z <= max, before it is rounded down.
  template <class Math>
  [[nodiscard]] SOFTLY_INLINE typename Math::Real unrounded(const typename Math::Real& z) const {
    using Real = typename Math::Real;
    const Real exponent = Math::larger(exponent_of<Math>(z), Math::constant(-41));

    // This sum rounds the exponent down, and holds that integer plus 40 in its low bits. Of a whole exponent
    // it may take one less, which gives the same power.
    constexpr float kRounder = 0x1.8p23F + 40;
    const Real whole = (exponent - 0.5F) + kRounder;
    const Real fraction = exponent - (whole - kRounder);

    // The minimax polynomial for 2^f on [0, 1] among those that are exact at both ends. No term is negative,
    // so no rounding can make it fall.
    Real power = Math::constant(0.0018793186F);
    power = Math::fma(power, fraction, Math::constant(0.008990995F));
    power = Math::fma(power, fraction, Math::constant(0.055818677F));
    power = Math::fma(power, fraction, Math::constant(0.24015927F));
    power = Math::fma(power, fraction, Math::constant(0.6931517F));
    power = Math::fma(power, fraction, Math::constant(1));
    return Math::scale(power, whole);
  }

  [[nodiscard]] SOFTLY_INLINE uint64_t weight(float z) const {
    return static_cast<uint64_t>(static_cast<int64_t>(unrounded<ScalarMath>(z)));
  }

  /// log2(e) / temperature, up to a temperature of 2^64.
  [[nodiscard]] SOFTLY_INLINE float rate() const { return rate_; }

  /// Whether the weight is 0, at a fraction of its cost.
  [[nodiscard]] SOFTLY_INLINE bool is_weightless(float z) const { return exponent_of<ScalarMath>(z) < -40; }

  /// The least z that has a weight of `least` or more, by bisection. `least` is from 1 to kFullWeight.
  [[nodiscard]] SOFTLY_INLINE float least_logit(uint64_t least, float max) const {
    uint32_t light = kMinusInfinityLevel;
    uint32_t heavy = level_of(max);
    while (heavy - light > 1) {
      const uint32_t middle = light + (heavy - light) / 2;
      (weight(logit_at(middle)) >= least ? heavy : light) = middle;
    }
    return logit_at(heavy);
  }

 private:
  static constexpr float kLog2e = 1.44269504F;

  /// (z - max) / temperature * log2(e), the weight's exponent in base 2.
  template <class Math>
  [[nodiscard]] SOFTLY_INLINE typename Math::Real exponent_of(const typename Math::Real& z) const {
    return Math::exact_product_plus(z, Math::constant(shrink_), Math::constant(offset_)) * rate_;
  }

  float shrink_;  // under 1 where z - max may overflow although its quotient by the temperature is small
  float offset_;  // -max * shrink_
  float rate_;    // log2(e) / temperature / shrink_
};

}  // namespace softly::detail
