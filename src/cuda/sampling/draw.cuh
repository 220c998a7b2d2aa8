// Applies top_k, top_p and min_p to a row, and draws its token. Nothing long is sorted. Each filter keeps the
// tokens from some key up, and finds that cut-off as radix select does: a few passes of histograms narrow it
// down, until a block can sort what is left.
#pragma once

#include "cuda/sampling/estimate.cuh"
#include "cuda/sampling/row.cuh"
#include "cuda/sampling/tuning.hpp"

namespace softly::cuda::sampling {

/// Goes down the tokens in rank from the top of `levels`, and gives the key at which their summed measure
/// reaches the goal. It must do so within `levels`. The goal may be a share only if there are two levels or
/// more.
template <class Row, class Measure>
SOFTLY_DEVICE RankKey cutoff(Row& row, const Measure& measure, Levels levels, Goal goal) {
#pragma unroll 1
  for (;;) {
    // A histogram cannot separate equal logits, but they rank by id, so a prefix sum finds the one.
    if (const Ties ties{detail::logit_at(levels.high)}; levels.low == levels.high || isinf(ties.level)) {
      const uint64_t wanted = core::ceil_div(goal.amount, measure(ties.level));
      const Interval parts = row.measure(ties, kLeastKey);
      if (wanted <= parts.total) return row.greatest(row.locate(ties, kLeastKey, parts, wanted - 1));
      goal.amount -= parts.total;  // this happens only when counting, and only at +inf
      --levels.high;
      continue;
    }
    const Gathered edge = row.gather(row.select_bin(measure, levels, goal));
    if (edge.count <= row.capacity()) {
      row.send_keys(edge, row.job.plan.blocks);
      const RankKey key = row.ranked(edge, row.job.plan.blocks);
      return broadcast(block_scan(key != 0 ? measure(detail::logit_in(key)) : 0).contains(goal.amount - 1),
                       key);
    }
    levels = edge.levels;
  }
}

/// The tokens from `least` up: the first k, or all that are above -inf if those are fewer. If there are at
/// most `most`, their keys are gathered, perhaps with some more.
struct TopK : Gathered {
  RankKey least;
};

template <class Row>
SOFTLY_DEVICE TopK find_top_k(Row& row, const Extremes& extremes, int k, int most) {
  RankKey least = extremes.bound(k);
  // If so many groups share the maximum, a great many tokens may, and gathering them would find nothing new.
  bool ties = k > kWarp && least == bottom_of(extremes.levels.high);
#pragma unroll 1
  for (;; ties = false) {
    const Gathered found = ties ? Gathered{{extremes.levels.high, extremes.levels.high}, INT_MAX, 0, 0}
                                : row.gather(From(least));
    if (__builtin_expect(found.count <= max(k, most), 1)) return {found, least};
    least = cutoff(row, Count{}, found.levels, {uint64_t(k), 0});
    if (k > most) return {found, least};
  }
}

/// The first `count` tokens in rank, of which thread i has the i-th.
struct Candidates {
  RankKey key;
  int count;
};

struct Draw {
  RankKey token;  // in the thread that found it, and 0 in the others
  RankKey least_kept;
  uint64_t total;  // of the kept weights; 0 for a greedy row. It is exact if the row is compared or staged
  Candidates candidates;  // if the token was drawn among some
};

/// A block that streams would take long over all of a row's exact weights, while the rest of the chip stood
/// idle. So it leaves such a row to a second launch, and gives this as its least_kept.
constexpr RankKey kDeferred = 1;

/// What a row's Draw is for.
struct Needs {
  bool everywhere;  // if not, a block other than the first may give an empty Draw unless it has the token
  bool compared;    // with another model's row, which takes its total and not its token
};

/// Applies min_p to the candidates that are still `kept`, and draws. `seen` is the weight that the filters
/// see.
template <class Row>
SOFTLY_DEVICE Draw draw_among(const Row& row, Candidates candidates, bool kept, uint64_t seen,
                              const Weight& weight, const core::RowSettings& settings) {
  if (settings.min_p > 0) kept &= seen >= detail::least_weight(settings.min_p, detail::kFullWeight);

  // The draw is an inverse CDF in the order of the ids, so the kept tokens are sorted again. A key's low bits
  // fall as the id rises, so they move to the top of the word, and the level goes below them.
  constexpr int kShift = 64 - detail::kIdBits;
  row.workspace()[threadIdx.x] = candidates.key << kShift | detail::level_in(candidates.key);
  // This is a barrier too: the sort may not read a word before it is written.
  const int count = __syncthreads_count(kept);
  const uint64_t word = sort(row.workspace(), count, row.sorted());
  const RankKey by_id = bottom_of(uint32_t(word)) | word >> kShift;
  const Interval running = block_scan(word != 0 ? weight(detail::logit_in(by_id)) : 0);
  const bool drawn = row.block == 0 && running.contains(settings.chance.point(running.total));
  const uint64_t last = row.workspace()[count - 1];
  return {drawn ? by_id : 0, bottom_of(uint32_t(last)) | last >> kShift, running.total, candidates};
}

/// With top_p and no top_k, nucleus() needs the least finite z, or its histogram would put a flat row in a
/// few bins. That, and a draw without filters, also need the whole row's weight.
SOFTLY_DEVICE Questions questions_for(const core::SampleProblem& problem, const core::RowSettings& settings,
                                      Needs needs) {
  if (settings.top_k < problem.length || settings.temperature < detail::kLeastTemperature) return {};
  if (settings.top_p < 1) return {true, settings.filter_temperature};
  return {false, settings.min_p > 0 || needs.compared ? 0 : settings.temperature};
}

/// Whether a streamed row can be deferred unread. In a flat row, every token weighs less than an estimate's
/// margin.
template <class Row>
SOFTLY_DEVICE bool will_defer(const Row& row, const core::RowSettings& settings, const Questions& questions) {
  if (questions.temperature > 0) return row.tokens.looks_flat(2 * questions.temperature);
  return settings.top_k > SamplePlan::kGroups && settings.top_k < row.job.problem.length;
}

/// The estimate of each part's weight, or none, with a total of 0.
template <class Row>
SOFTLY_DEVICE Interval estimate_parts(Row& row, float max) {
  if constexpr (Row::kStreams) {
    if (row.tokens.estimate.finish(max)) return row.add_up(row.tokens.estimate.weight(row.part));
  }
  return {};
}

/// Real rows are peaked, so that the tokens above a high bound usually hold the nucleus. This gathers them,
/// unless the groups' own maxima weigh too little.
template <class Row>
SOFTLY_DEVICE Gathered gather_peak(Row& row, const Extremes& extremes, const Weight& weight, uint64_t goal) {
  const auto weights = generate<4>([&](int i) { return weight(detail::logit_at(extremes.groups[i])); });
  if (2 * warp_sum(fold<1>(weights, Plus{})[0]) < goal) return {{}, INT_MAX, 0, 0};
  return row.gather(From(extremes.bound(tuning::sampling::kPeakGroups)));
}

/// The least key that top_p keeps of those from `least` up.
template <class Row>
SOFTLY_DEVICE RankKey nucleus(Row& row, const Weight& weight, Levels levels, RankKey least,
                              const core::RowSettings& settings) {
  // Tokens more than temperature * ln(length / (1 - top_p)) below the maximum weigh under 1 - top_p of the
  // total, even if the whole row were such. So the cut-off lies above them.
  const float depth = __logf(float(row.job.problem.length) * rough_reciprocal(1 - settings.top_p)) + 0.1F;
  const float floor = __fmaf_rd(-settings.filter_temperature, depth, detail::logit_at(levels.high));
  levels.low = max(max(levels.low, detail::level_in(least)), detail::level_of(floor));
  Goal goal{0, settings.top_p};
  if (least > kLeastKey || levels.low == levels.high)
    goal.amount = detail::least_weight(settings.top_p, row.measure(weight, least).total);
  return cutoff(row, weight, levels, goal);
}

/// Draws the token of a valid row.
template <class Row>
SOFTLY_DEVICE Draw draw(Row& row, const Extremes& extremes, const core::RowSettings& settings, Needs needs) {
  const uint32_t top = extremes.levels.high;
  const bool greedy = settings.temperature < detail::kLeastTemperature || extremes.max() == kInfinity<float>;
  if (greedy || settings.top_k == 1) {
    RankKey first = 0;
    row.tokens.each_in(From(bottom_of(top)),
                       [&](float z, int id) { first = max(first, detail::rank_key(z, id)); });
    first = row.greatest(first);
    return {row.part == 0 && lane() == 0 ? first : 0, first, greedy ? 0 : detail::kFullWeight, {}};
  }

  const Draw deferred{0, kDeferred, 0, {}};
  const Weight weight(extremes.max(), settings.temperature);
  const Weight filter = settings.filter_temperature == settings.temperature
                            ? weight
                            : Weight(extremes.max(), settings.filter_temperature);
  Interval parts = estimate_parts(row, extremes.max());
  uint64_t margin = parts.total > 0 ? WeightEstimate::margin(parts.total, row.job.problem.length) : 0;

  // A few candidates may hold all that is kept: the first k, or else the row's peak.
  const bool peaks = margin > 0 && settings.top_p < 1;
  TopK best{{{}, INT_MAX, 0, 0}, kLeastKey};
  if (settings.top_k < row.job.problem.length) {
    best = find_top_k(row, extremes, settings.top_k, row.capacity());
  } else if (peaks) {
    best = {gather_peak(row, extremes, filter, detail::least_weight(settings.top_p, parts.total)), kLeastKey};
  }
  if (best.count <= row.capacity()) {
    const int blocks = needs.everywhere || peaks ? row.job.plan.blocks : 1;
    row.send_keys(best, blocks);
    if (row.block >= blocks) return {};
    const Candidates candidates{row.ranked(best, blocks), best.count};
    bool kept = candidates.key != 0 && ThisBlock::rank() < settings.top_k;
    const uint64_t seen = kept ? filter(detail::logit_in(candidates.key)) : 0;
    bool suffice = true;
    if (settings.top_p < 1) {
      const Interval ranked = block_scan(seen);
      const uint64_t goal = detail::least_weight(settings.top_p, peaks ? parts.total + margin : ranked.total);
      suffice = ranked.total >= goal;
      // The estimate serves unless some total within its margin would move the cut-off.
      const auto is_unsure = [&] {
        const uint64_t least_goal = detail::least_weight(settings.top_p, parts.total - margin);
        return __syncthreads_or(ranked.begin >= least_goal && ranked.begin < goal) != 0;
      };
      suffice = suffice && !(peaks && is_unsure());
      kept &= ranked.begin < goal;
    }
    if (__builtin_expect(suffice, 1)) return draw_among(row, candidates, kept, seen, weight, settings);
  }

  RankKey least = best.least;
  if (settings.top_p < 1) {
    if (Row::kStreams) return deferred;
    least = nucleus(row, filter, extremes.levels, least, settings);
  }
  if (settings.min_p > 0)
    least = max(least, filter.least_key(detail::least_weight(settings.min_p, detail::kFullWeight), top));
  // An estimate has the first try, which most points lie far enough inside a token to prove.
#pragma unroll 1
  for (;; margin = 0) {
    if (Row::kStreams && margin == 0 && least == kLeastKey) return deferred;
    if (margin == 0) parts = row.measure(weight, least);
    if (needs.compared) return {0, least, parts.total, {}};
    const RankKey token = row.locate(weight, least, parts, settings.chance.point(parts.total), margin);
    if (margin == 0 || row.greatest(token) != 0) return {token, least, parts.total, {}};
  }
}

}  // namespace softly::cuda::sampling
