// The arithmetic of softmax, log_softmax and logsumexp, as operations that work on each lane by itself. A
// strategy walks the memory and decides what the lanes hold, so any strategy runs any operation.
//
// An operation gives the strategies:
//   terms(element, max)   what an element adds to the Sums of a piece whose maximum is `max`
//   State                 a maximum and the Sums, which summarise one or more pieces of a row
//   merge(a, b)           the State of both together
//   kNeedsMax             whether a piece's maximum must be found first
//   kPerRow               whether its `numbers` differ from row to row (see row_numbers.hpp)
//   kOneResult            whether a row has one result, which is then result(state). Otherwise:
//   ending(state)         the few numbers, such as 1 / sum, that turn a row's values into results
//   result(ending, value) the result for one element
//   kKeepsTerms           whether that `value` is the element's first term, its weight, and not the element.
//                         If so, rebase() fits the ending to the maximum of the weight's own piece.
#pragma once

#include "cpu/rows/row_numbers.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// A problem with every option at its default, for the losses and the sampler to build operations from.
// NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a type of 0 marks an absent array
constexpr core::RowProblem kNoOptions{};

/// Online softmax, the reduction behind all three operations. An element's weight is exp(z - max), and two
/// states (m, s) and (n, t) with m >= n merge into (m, s + t * exp(n - m)).
///
/// The logarithmic operations need log1p(sum - 1) without the cancellation. So with kCountsTies, the elements
/// equal to the maximum, whose weights are exactly 1, are counted and not summed.
///
/// A maximum is never NaN, and never below the lowest finite number. So a row with nothing above -inf needs
/// no special case to have sums of 0, and a NaN reaches the sums through its own term.
template <class Real, bool kCountsTies, bool kHasRowNumbers>
class OnlineSoftmax {
 public:
  using W = Real;
  using V = Vec<W>;
  using Sums = Bundle<W, kCountsTies ? 2 : 1>;  // the sum of the weights, then the count of the ties
  static constexpr bool kNeedsMax = true;
  static constexpr bool kPerRow = kHasRowNumbers;

  struct State {
    V max;
    Sums sums;
  };

  std::conditional_t<kPerRow, Bundle<W, kRowNumberCount>, RowNumbers<W>> numbers{};

  explicit OnlineSoftmax(const core::RowProblem& problem) : empty_is_zero_(problem.empty_is_zero) {
    if constexpr (!kPerRow) numbers = row_numbers<W>(problem, problem.scale, problem.sink);
  }

  [[nodiscard]] SOFTLY_INLINE Sums terms(V element, V max) const {
    if constexpr (kCountsTies) {
      const auto tie = element == max;
      return {tie ? V{} : weight(element, max), tie ? splat<W>(1) : V{}};
    } else {
      return {weight(element, max)};
    }
  }

  [[nodiscard]] SOFTLY_INLINE State merge(const State& a, const State& b) const {
    const auto a_leads = a.max > b.max;
    const V max = larger(a.max, b.max);
    const V other_max = a_leads ? b.max : a.max;
    const Sums lead = Sums::of([&](int i) { return a_leads ? a.sums.at[i] : b.sums.at[i]; });
    const Sums other = Sums::of([&](int i) { return a_leads ? b.sums.at[i] : a.sums.at[i]; });
    const V factor = weight(other_max, max);
    if constexpr (kCountsTies) {
      const auto tie = other_max == max;
      const V weights = tie ? other.at[0] : (other.at[0] * kUndoPrescale + other.at[1]) * factor;
      return {max, lead + Sums{weights, tie ? other.at[1] : V{}}};
    } else {
      return {max, lead + Sums{other.at[0] * factor}};
    }
  }

 protected:
  /// The logarithmic operations keep their weights multiplied by 2^kPrescaleBits. Beside a lone maximum, many
  /// weights that would be subnormal, and so flushed, can add up to a logarithm that is not.
  static constexpr int kPrescaleBits = kCountsTies ? 60 : 0;
  static constexpr W kUndoPrescale = 1 / W(uint64_t{1} << kPrescaleBits);

  /// Subtracting 0 broadcasts a scalar, and leaves a vector as it is.
  [[nodiscard]] SOFTLY_INLINE V number(RowNumber which) const { return numbers.at[which] - V{}; }

  /// The sink is one more piece, of one element, and the last to be merged.
  [[nodiscard]] SOFTLY_INLINE State with_sink(const State& row) const {
    if constexpr (!kPerRow) return row;
    const V max = larger(number(kSinkLogit), splat(Format<W>::kLowest));
    return merge(row, {max, terms(number(kSinkLogit), max)});
  }

  /// exp(z - max) * 2^kPrescaleBits. The subtraction does without detail::Scale's `shrink`: where it
  /// overflows, the weight is 0 anyway.
  [[nodiscard]] SOFTLY_INLINE V weight(V element, V max) const {
    return exp2<kPrescaleBits>(boost(element - max) * number(kRate));
  }

  [[nodiscard]] SOFTLY_INLINE V boost(V v) const { return kPerRow ? v * number(kBoost) : v; }

  /// The logarithm of the sum of all weights, or `if_empty` where there are none.
  SOFTLY_INLINE static V log_total(const Sums& sums, W if_empty) {
    return sums.at[0] + sums.at[1] == 0 ? splat(if_empty)
                                        : log1p(sums.at[0] * kUndoPrescale + (sums.at[1] - 1));
  }

  bool empty_is_zero_;
};

/// y = exp(z - max) / sum
template <class W, bool kPerRow = false>
struct Softmax : OnlineSoftmax<W, false, kPerRow> {
  using Base = OnlineSoftmax<W, false, kPerRow>;
  using Base::Base;
  using Ending = Bundle<W, 1>;  // what to multiply a weight by
  static constexpr bool kOneResult = false;
  static constexpr bool kKeepsTerms = true;

  [[nodiscard]] SOFTLY_INLINE Ending ending(const typename Base::State& row) const {
    const auto all = this->with_sink(row);
    const Vec<W> total = all.sums.at[0];
    const Ending ending{total == 0 ? splat(this->empty_is_zero_ ? 0 : kNan<W>) : 1 / total};
    return kPerRow ? rebase(ending, all.max, row.max) : ending;
  }

  [[nodiscard]] SOFTLY_INLINE Ending rebase(const Ending& ending, Vec<W> row_max, Vec<W> piece_max) const {
    return {ending.at[0] * this->weight(piece_max, row_max)};
  }

  [[nodiscard]] SOFTLY_INLINE Vec<W> result(const Ending& ending, Vec<W> weight) const {
    return weight * ending.at[0];
  }
};

/// y = (z - max) - log(sum)
template <class W, bool kPerRow = false>
struct LogSoftmax : OnlineSoftmax<W, true, kPerRow> {
  using Base = OnlineSoftmax<W, true, kPerRow>;
  using Base::Base;
  using Ending = Bundle<W, 2>;  // -max * shrink and -log(sum), apart: their sum would lose the smaller
  static constexpr bool kOneResult = false;
  static constexpr bool kKeepsTerms = false;

  [[nodiscard]] SOFTLY_INLINE Ending ending(const typename Base::State& elements) const {
    return ending_of_all(this->with_sink(elements));
  }

  /// The same for a state that has its sink, or needs none.
  [[nodiscard]] SOFTLY_INLINE Ending ending_of_all(const typename Base::State& row) const {
    const Vec<W> log_total = Base::log_total(row.sums, this->empty_is_zero_ ? 0 : kNan<W>);
    return {-row.max * this->number(kShrink), row.max == kInfinity<W> ? splat(kNan<W>) : -log_total};
  }

  [[nodiscard]] SOFTLY_INLINE Vec<W> result(const Ending& ending, Vec<W> element) const {
    const Vec<W> gap = multiply_add(element, this->number(kShrink), ending.at[0]);
    return multiply_add(this->boost(gap), this->number(kSlope), ending.at[1]);
  }
};

/// y = max + log(sum), or for Pass::sink_share, exp(sink - max) / sum
template <class W, bool kPerRow = false>
struct Logsumexp : OnlineSoftmax<W, true, kPerRow> {
  using Base = OnlineSoftmax<W, true, kPerRow>;
  static constexpr bool kOneResult = true;
  static constexpr bool kKeepsTerms = false;

  explicit Logsumexp(const core::RowProblem& problem)
      : Base(problem), gives_share_(problem.pass == core::Pass::sink_share) {}

  [[nodiscard]] SOFTLY_INLINE Vec<W> result(const typename Base::State& elements) const {
    const auto row = this->with_sink(elements);
    if (kPerRow && gives_share_) return sink_share(row);
    return multiply_add(this->boost(row.max * this->number(kShrink)), this->number(kSlope),
                        Base::log_total(row.sums, -kInfinity<W>));
  }

 private:
  [[nodiscard]] SOFTLY_INLINE Vec<W> sink_share(const typename Base::State& row) const {
    const Vec<W> sink = this->number(kSinkLogit);
    const Vec<W> total = row.sums.at[0] * Base::kUndoPrescale + row.sums.at[1];
    const Vec<W> share = this->weight(sink, row.max) / total * Base::kUndoPrescale;
    return sink == -kInfinity<W> ? Vec<W>{} : row.max == kInfinity<W> ? splat(kNan<W>) : share;
  }

  bool gives_share_;
};

}  // namespace softly::cpu::SOFTLY_ISA
