// A checked call of a divergence as a back end sees it.
#pragma once

#include <optional>

#include "core/scoring.hpp"

namespace softly::core::divergence {

/// The arrays of a call. Those after kSecondGradient have a value or a list for each row, and any but the two
/// logits may be absent.
enum : Operand {
  kP = kInput,
  kGradient = kOutput,  // of the problem's `side`
  kQ = kUpstream,       // where the strategies look for a second stream
  kSecondGradient,      // of the other side
  kValueGradient,
  kTemperature,
  kCounted,
  kFromState,
  kEarlierState,
  kToState,
  kValue,
  kOperandCount
};

/// Side 0 is p, and side 1 is q.
SOFTLY_INLINE constexpr Operand logits_of(int side) { return side == 0 ? Operand{kP} : Operand{kQ}; }

/// The elements of a state, the mergeable summary of some of a row's classes. The first four are its
/// normalisers.
enum StateField : uint8_t {
  kMax = 0,    // the largest logit of each side
  kSum = 2,    // and the sum of each side's weights, exp((logit - max) / temperature)
  kTotal = 4,  // KL: that of these classes, as if they were the whole row. JS: the sum of their terms
  kMean = 5,   // JS: the sums of P log2(P / M) and of Q log2(Q / M), which the gradients need
  kLacks = 7,  // KL: positive if q masks a class that p does not
  kStateLength = 8
};

/// How much kFromState tells of each whole row.
enum class Known : uint8_t { nothing, normalisers, everything };

struct DivergenceProblem : ScoringProblem<kOperandCount> {
  static constexpr int ignore_index = 0;  // NOLINT(readability-identifier-naming): the flag of a row left out

  bool is_js;
  bool scores;  // if not, it finds only the normalisers, and a state's total is NaN
  Known known;
  int side;
  double beta;
  double temperature;  // stands in for its array where that is absent
  double scale[2];
  double softcap[2];

  [[nodiscard]] SOFTLY_INLINE bool counts(int64_t row) const {
    return !has(kCounted) ||
           static_cast<const uint8_t*>(array[kCounted].data)[row_offset(kCounted, row)] != 0;
  }

  [[nodiscard]] SOFTLY_INLINE bool shapes(int which) const { return scale[which] != 1 || softcap[which] > 0; }

  /// The same problem, with nothing to write.
  [[nodiscard]] DivergenceProblem without_results() const;

  /// A back end writes one gradient at a time. This is the problem of the second, which it runs last.
  [[nodiscard]] std::optional<DivergenceProblem> second() const;
};

/// 1 / temperature, or NaN if that is not allowed. The limits are float32's, which an array of those can
/// reach.
SOFTLY_INLINE double inverse_of(double temperature) {
  return float(temperature) >= 1e-30F && float(temperature) <= 1e30F ? 1 / temperature : __builtin_nan("");
}

}  // namespace softly::core::divergence
