// Guesses a narrow range of keys for a cut-off, at a fraction of a pass's cost. A bad guess costs only time.
#pragma once

#include "cpu/sampling/row.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// A cut-off is the first key in rank at which the running amount reaches `target`.
struct Goal {
  Range bounds;     // the tokens that take part, up to the first
  uint64_t target;  // at least 1
  uint64_t total;   // of their weights; unused for a count
};

/// Each block's maximum is some token's z. So if a few of them reach the target, the cut-off is no lower than
/// the last of those. Returns that key, or 0. This serves small k and peaked rows.
template <class Measure>
RankKey bound_by_maxima(const Row& row, const Measure& measure, const Goal& goal) {
  using tuning::sampling::kMostLeaders;
  if (std::is_same_v<Measure, Count> && goal.target > kMostLeaders) return 0;
  Candidates leaders = row.candidates();
  leaders.size = 0;
  const int32_t group = core::ceil_div(row.blocks(), tuning::sampling::kMostGroups);
  for (int32_t first = 0; first < row.blocks(); first += group) {
    int32_t best = first;
    for (int32_t block = first + 1; block < smaller(first + group, row.blocks()); ++block) {
      if (row.max_of(block) > row.max_of(best)) best = block;
    }
    // With the block's last id, the key is at most the token's own.
    leaders.offer(row.max_of(best), best * kBlock + kBlock - 1, goal.bounds);
  }
  measure.prepare(leaders);
  if (Measure::total(leaders) < goal.target) return 0;
  const RankKey bound = leaders.select<Measure>(goal.target);
  return leaders.count_from(bound) <= kMostLeaders ? bound : 0;
}

/// Where among the polled tokens the cut-off is expected, and the standard deviations towards both sides.
struct Forecast {
  double rank;
  double deviation_up;
  double deviation_down;
};

/// `share` is the share of the row that was polled, and `asked` how many tokens that is, in bounds or not.
inline Forecast forecast(const Candidates& /*polled*/, const Count& /*measure*/, const Goal& goal,
                         double share, double asked) {
  const double rank = double(goal.target) * share;
  const double deviation = __builtin_sqrt(rank * larger(1 - rank / asked, 0.0));
  return {rank, deviation, deviation};
}

/// A poll misses the few tokens that hold most of the weight, but it does tell the weight of the many light
/// ones. So this finds where the polled tail weighs its share of what is to be cut off.
inline Forecast forecast(const Candidates& polled, const Weight& measure, const Goal& goal, double share,
                         double asked) {
  const uint64_t weight = Weight::total(polled);
  if (weight == 0) return {};
  const auto tail = uint64_t(double(goal.total - goal.target) * share);
  const RankKey centre = polled.select<Weight>(weight > tail ? weight - tail : 1);
  const Bar bar(centre);
  Bundle<float, 2> tails{};
  for (int32_t i = 0; i < polled.size; i += kWidth) {
    const Floats below = polled.passes(bar, i) ? Floats{} : load(polled.weights + i, Whole{});
    tails = tails + Bundle<float, 2>{below, below * below};
  }
  const double sum = tails.total().at[0][0];
  const double squares = tails.total().at[1][0];
  const double rank = polled.count_from(centre);
  if (sum == 0) return {rank, 0, 0};
  // Above the centre each token weighs as much as it, or more. Just below it they weigh between that and what
  // is typical of the tail.
  const double deviation = __builtin_sqrt(larger(squares - sum / asked * sum, 0.0));
  const auto at_centre = double(measure.weigher.weight(detail::logit_in(centre)));
  return {rank, deviation / at_centre, deviation / __builtin_sqrt(at_centre * squares / sum)};
}

/// Brackets the cut-off between two polled tokens, as Floyd and Rivest's selection does.
template <class Measure>
Range bracket_by_poll(const Row& row, const Measure& measure, const Goal& goal) {
  using tuning::sampling::kMarginDeviations;
  using tuning::sampling::kMarginTokens;
  row.poll(goal.bounds);
  const Candidates& polled = row.candidates();
  measure.prepare(polled);
  const double share = 1.0 / (1 << row.job().plan.poll_bits);
  const Forecast expected = forecast(polled, measure, goal, share, row.length() * share);
  const double last = expected.rank + kMarginDeviations * expected.deviation_down + kMarginTokens;
  const double first =
      smaller(expected.rank, double(polled.size)) - kMarginDeviations * expected.deviation_up - kMarginTokens;
  const bool lists_all =
      first < 1 || last <= share * smaller(tuning::sampling::kMostListed, polled.capacity * 2 / 3);
  return {last <= polled.size ? polled.select<Count>(uint64_t(last)) : goal.bounds.low,
          lists_all ? goal.bounds.high : polled.select<Count>(uint64_t(first))};
}

template <class Measure>
Range guess(const Row& row, const Measure& measure, const Goal& goal) {
  if (row.length() <= tuning::sampling::kShortRow) return goal.bounds;
  const RankKey bound = bound_by_maxima(row, measure, goal);
  return bound != 0 ? row.from(bound) : bracket_by_poll(row, measure, goal);
}

}  // namespace softly::cpu::SOFTLY_ISA::sampling
