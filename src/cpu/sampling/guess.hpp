// Guesses a narrow range of keys that holds a filter's cut-off, at a fraction of a pass's cost. A bad guess
// costs only time.
#pragma once

#include "cpu/sampling/row.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// A cut-off is the first key in rank at which the running amount reaches `target`.
struct Goal {
  Range bounds;     // the keys of the tokens that take part; the highest is the row's maximum
  uint64_t target;  // at least 1
  uint64_t total;   // of their weights; unused for a count
};

/// Each piece's maximum is some token's z. So if the largest few maxima reach the target, the cut-off is no
/// lower than the last of those. Returns that key, or 0. This serves small k and peaked rows.
template <class Measure>
RankKey bound_by_maxima(const Row& row, const Measure& measure, const Goal& goal) {
  using tuning::sampling::kMostMaxima;
  if (std::is_same_v<Measure, Count> && goal.target > kMostMaxima) return 0;
  Candidates maxima = row.candidates();
  maxima.size = 0;
  const int32_t group = core::ceil_div(row.pieces(), tuning::sampling::kMostGroups);
  for (int32_t first = 0; first < row.pieces(); first += group) {
    int32_t best = first;
    for (int32_t piece = first + 1; piece < smaller(first + group, row.pieces()); ++piece) {
      if (row.max_of(piece) > row.max_of(best)) best = piece;
    }
    // With the piece's last id, the key is at most the token's own.
    maxima.offer(row.max_of(best), best * kPieceLength + kPieceLength - 1, goal.bounds);
  }
  measure.prepare(maxima);
  if (Measure::total(maxima) < goal.target) return 0;
  const RankKey bound = maxima.select<Measure>(goal.target);
  return maxima.count_from(bound) <= kMostMaxima ? bound : 0;
}

/// The cut-off's expected rank within the subsample, and its standard deviations towards both sides.
struct Forecast {
  double rank;
  double deviation_up;
  double deviation_down;
};

/// The number of the subsample's tokens above the cut-off is taken to be binomial. `share` is the fraction of
/// the row that was subsampled, and `asked` how many tokens that is, in bounds or not.
inline Forecast forecast(const Candidates& /*subsample*/, const Count& /*measure*/, const Goal& goal,
                         double share, double asked) {
  const double rank = double(goal.target) * share;
  const double deviation = __builtin_sqrt(rank * larger(1 - rank / asked, 0.0));
  return {rank, deviation, deviation};
}

/// A subsample misses the few tokens that hold most of the weight, but it does estimate the weight of the
/// many light ones. So this finds the rank below which the subsample weighs `share` of what the filter drops.
inline Forecast forecast(const Candidates& subsample, const Weight& measure, const Goal& goal, double share,
                         double asked) {
  const uint64_t weight = Weight::total(subsample);
  if (weight == 0) return {};
  const auto tail = uint64_t(double(goal.total - goal.target) * share);
  const RankKey centre = subsample.select<Weight>(weight > tail ? weight - tail : 1);
  const Threshold threshold(centre);
  Bundle<float, 2> tails{};
  for (int32_t i = 0; i < subsample.size; i += kWidth) {
    const Floats below = subsample.passes(threshold, i) ? Floats{} : load(subsample.weights + i, Whole{});
    tails = tails + Bundle<float, 2>{below, below * below};
  }
  const double sum = tails.total().at[0][0];
  const double squares = tails.total().at[1][0];
  const double rank = subsample.count_from(centre);
  if (sum == 0) return {rank, 0, 0};
  // The deviation of the tail's weight becomes one of rank when it is divided by a token's weight. Above the
  // centre each token weighs at least as much as the centre. Just below it they weigh between that and what
  // is typical of the tail.
  const double deviation = __builtin_sqrt(larger(squares - sum / asked * sum, 0.0));
  const auto at_centre = double(measure.weigher.weight(detail::logit_in(centre)));
  return {rank, deviation / at_centre, deviation / __builtin_sqrt(at_centre * squares / sum)};
}

/// Brackets the cut-off between two tokens of a subsample, as Floyd and Rivest's selection does.
template <class Measure>
Range bracket_by_subsample(const Row& row, const Measure& measure, const Goal& goal) {
  using tuning::sampling::kMarginDeviations;
  using tuning::sampling::kMarginTokens;
  row.subsample(goal.bounds);
  const Candidates& subsample = row.candidates();
  measure.prepare(subsample);
  const double share = 1.0 / (1 << row.job().plan.stratum_bits);
  const Forecast expected = forecast(subsample, measure, goal, share, row.length() * share);
  const double last = expected.rank + kMarginDeviations * expected.deviation_down + kMarginTokens;
  const double first = smaller(expected.rank, double(subsample.size)) -
                       kMarginDeviations * expected.deviation_up - kMarginTokens;
  const bool lists_all =
      first < 1 || last <= share * smaller(tuning::sampling::kMostListed, subsample.capacity * 2 / 3);
  return {last <= subsample.size ? subsample.select<Count>(uint64_t(last)) : goal.bounds.low,
          lists_all ? goal.bounds.high : subsample.select<Count>(uint64_t(first))};
}

template <class Measure>
Range guess(const Row& row, const Measure& measure, const Goal& goal) {
  if (row.length() <= tuning::sampling::kShortRow) return goal.bounds;
  const RankKey bound = bound_by_maxima(row, measure, goal);
  return bound != 0 ? row.from(bound) : bracket_by_subsample(row, measure, goal);
}

}  // namespace softly::cpu::SOFTLY_ISA::sampling
