// The repetition, frequency and presence penalties, for tokens that have appeared before.
#pragma once

#include <softly/detail/rounding.hpp>

namespace softly::detail {

struct Penalties {
  float repetition;
  float frequency;
  float presence;

  /// The z of a token that is in the prompt or the history, and `count` times in the history.
  template <class Math = ScalarMath>
  [[nodiscard]] SOFTLY_INLINE typename Math::Real apply(typename Math::Real z,
                                                        typename Math::Real count) const {
    z = z > 0 ? Math::divide(z, Math::constant(repetition)) : z * repetition;
    return count > 0 ? Math::fma(count, Math::constant(-frequency), z) - presence : z;
  }

  /// Whether they change no z.
  [[nodiscard]] SOFTLY_INLINE bool idle() const { return repetition == 1 && frequency == 0 && presence == 0; }
};

}  // namespace softly::detail
