// The mergeable state of a softmax, for one thread. It needs nvcc and C++17, and nothing to link.
#pragma once

#include <softly/device/detail/reduction.cuh>

namespace softly::device {

/// What some of a row's logits add up to: their sum of exp(z - max) is 1 + rest. Leaving one copy of the
/// maximum out keeps a small rest exact enough for log1p. `rest` is NaN if a logit is. W is float or double.
template <class W>
struct alignas(2 * sizeof(W)) SoftmaxState {
  static_assert(std::is_same_v<W, float> || std::is_same_v<W, double>,
                "softly: a SoftmaxState is of float or double; 16-bit logits are worked on as float");

  W max;
  W rest;

  /// The state of no logits, or of only -inf.
  static SOFTLY_DEVICE SoftmaxState empty() { return {-detail::device::kInfinity<W>, 0}; }

  static SOFTLY_DEVICE SoftmaxState of(W logit) {
    return isnan(logit) ? SoftmaxState{empty().max, logit} : SoftmaxState{logit, 0};
  }

  /// The state of these logits and the other's together. Each merge rounds, so a tree of them is more
  /// accurate than a long chain.
  [[nodiscard]] SOFTLY_DEVICE SoftmaxState merged(const SoftmaxState& other) const {
    return Reduction().merge(detail::device::Team{1}, 2, [&](int i) { return i == 0 ? *this : other; });
  }

  // For the state of a whole row, and a logit of that row.

  [[nodiscard]] SOFTLY_DEVICE W softmax(W logit) const { return result(logit, false); }
  [[nodiscard]] SOFTLY_DEVICE W log_softmax(W logit) const { return result(logit, true); }

  [[nodiscard]] SOFTLY_DEVICE W logsumexp() const {
    return Reduction().logsumexp(*this, detail::device::log_one_plus(rest));
  }

 private:
  using Reduction = detail::device::UnscaledReduction<SoftmaxState, 1 << 23>;

  [[nodiscard]] SOFTLY_DEVICE W result(W logit, bool logarithmic) const {
    const Reduction reduction;
    return reduction.result({logit}, logarithmic,
                            reduction.ending(*this, logarithmic, detail::device::kNan<W>));
  }
};

}  // namespace softly::device
