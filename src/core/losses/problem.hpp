// A checked call of the losses' family as a back end sees it.
#pragma once

#include <softly/detail/weight.hpp>

#include "core/scoring.hpp"

namespace softly::core::loss {

enum class Task : uint8_t {
  cross_entropy,
  token_stats,
  /// kLogits is the states, and a row of it runs through the shards. kToState is the merged state.
  merge,
  /// kGradient is kLogits times kUpstream / kAssumed. They are the same array, or kLogits has the working
  /// type.
  rescale
};

/// The arrays of a call. Those after kGradient have a value or a list for each row, and any but kLogits may
/// be absent.
enum : Operand {
  kLogits = kInput,
  kGradient = kOutput,
  kUpstream,  // the gradient of kResult
  kEntropyUpstream,
  kLogsumexpUpstream,
  kIds,  // the target, or the tokens
  kTemperature,
  kAssumed,
  kFromState,
  kToState,
  kResult,  // each row's loss, or the log-probabilities
  kEntropy,
  kLogsumexp,
  kOperandCount
};

/// The elements of a state, the mergeable summary of some of a row's classes. They are in terms of
///
///     u = the logit times the scale's sign, or with a softcap, the scaled and capped logit
///     t = (u - max) * rate, so that a class's weight, its unnormalised probability, is 2^t
///
/// A back end may keep the weights and their moment multiplied by a constant. CUDA gives two fields other
/// uses, in its state.cuh, and a greedy row's state is in core/losses/greedy.hpp.
enum StateField : uint8_t {
  kStateMax,      // of u
  kStateRate,     // log2(e) times what is left of scale / temperature
  kStateWeights,  // the sum of 2^t, without the classes at the maximum
  kStateTies,     // the number of those
  kStateMoment,   // for the entropy: the sum of t * 2^t
  kStateGaps,     // for label smoothing: the sum of (u - max) * w, with w the caller's class weight
  kStateMass,     // and the sum of w
  kStateHeld,     // how many of the row's ids are among these classes
  kStatePicked    // from here on, u at each id, or -inf if it is not held
};

/// The largest scale. Up to it, a scale needs no Scale::boost, and cannot magnify a flushed difference of two
/// logits until it matters. It is the largest temperature too: beyond it, each row would need a Scale::sign
/// of its own.
constexpr double kLargestScale = 1e30;

/// `temperature` in the working type W, 0 if the sampler takes it for greedy, or NaN if it is not allowed.
template <class W>
SOFTLY_INLINE double checked_temperature(double temperature) {
  const bool allowed = temperature >= 0 && W(temperature) <= W(kLargestScale);
  return !allowed ? __builtin_nan("") : float(temperature) < detail::kLeastTemperature ? 0 : W(temperature);
}

/// The derivative of logit / temperature, for a checked temperature. That of a greedy row is 0, as no small
/// change moves its results.
SOFTLY_INLINE double tempering_slope(double temperature) { return temperature == 0 ? 0 : 1 / temperature; }

/// Along the last axis, a row's bits are the sampler's, however it lies in memory.
struct LossProblem : ScoringProblem<kOperandCount> {
  Task task;

  int64_t vocab_start;
  int64_t vocab_size;
  int64_t classes;  // of a row's `length` elements, those before the padding
  int64_t ids;      // in a row
  int64_t ignore_index;

  double scale;
  double softcap;
  double label_smoothing;
  double z_loss;

  // Each stands in for its array where that is absent.
  double assumed;
  double temperature;

  Array weight;
  int64_t weight_stride;

  [[nodiscard]] SOFTLY_INLINE double weight_of(int64_t id) const {
    return weight.dtype == kAbsent ? 1 : read_real(weight, id * weight_stride);
  }
};

}  // namespace softly::core::loss
