// Applies top_k, top_p and min_p to a row, and draws its token. Nothing long is sorted. Each filter keeps the
// tokens from some key up, and finds that cut-off as radix select does: a few passes of histograms narrow it
// down, until a block can sort what is left.
#pragma once

#include "cuda/sampling/row.cuh"

namespace softly::cuda::sampling {

/// Goes down the tokens in rank from the top of `levels`, and gives the key at which their summed measure
/// reaches the goal. It must do so within `levels`. The goal may be a share only if there are two levels or
/// more.
template <class Measure>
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

/// The tokens from `least` up: the first k, or all that are above -inf if those are fewer. If the row's
/// capacity allows, their keys are gathered, perhaps with some more.
struct TopK : Gathered {
  RankKey least;
};

SOFTLY_DEVICE TopK find_top_k(Row& row, const Extremes& extremes, int k) {
  RankKey least = extremes.bound(k);
#pragma unroll 1
  for (;;) {
    const Gathered found = row.gather(From(least));
    if (found.count <= max(k, row.capacity())) return {found, least};
    least = cutoff(row, Count{}, found.levels, {uint64_t(k), 0});
    if (k > row.capacity()) return {found, least};
  }
}

struct Draw {
  RankKey token;  // in the thread that found it, and 0 in the others
  RankKey least_kept;
  uint64_t total;  // of the kept weights; 0 for a greedy row
};

/// Applies the filters and draws, for a top_k that a block can hold. Thread i has the `key` of the i-th token
/// in rank.
SOFTLY_DEVICE Draw draw_among(const Row& row, RankKey key, const Weight& weight,
                              const core::RowSettings& settings) {
  bool kept = key != 0 && ThisBlock::rank() < settings.top_k;
  const uint64_t own = kept ? weight(detail::logit_in(key)) : 0;
  if (settings.top_p < 1) {
    const Interval ranked = block_scan(own);
    kept &= ranked.begin < detail::least_weight(settings.top_p, ranked.total);
  }
  if (settings.min_p > 0) kept &= own >= detail::least_weight(settings.min_p, detail::kFullWeight);

  // The draw is an inverse CDF in the order of the ids, so the kept tokens are sorted again. A key's low bits
  // fall as the id rises, so they move to the top of the word, and the level goes below them.
  constexpr int kShift = 64 - detail::kIdBits;
  row.workspace()[threadIdx.x] = key << kShift | detail::level_in(key);
  // This is a barrier too: the sort may not read a word before it is written.
  const int count = __syncthreads_count(kept);
  const uint64_t word = sort(row.workspace(), count, row.workspace() + row.capacity());
  const RankKey by_id = bottom_of(uint32_t(word)) | word >> kShift;
  const Interval running = block_scan(word != 0 ? weight(detail::logit_in(by_id)) : 0);
  const bool drawn = row.block == 0 && running.contains(settings.chance.point(running.total));
  const uint64_t last = row.workspace()[count - 1];
  return {drawn ? by_id : 0, bottom_of(uint32_t(last)) | last >> kShift, running.total};
}

/// Whether the first pass must find the least finite z. With top_p and no top_k, nucleus() has no other lower
/// bound near it, and its histogram would put a flat row in a few bins.
SOFTLY_DEVICE bool needs_bottom(const SampleProblem& problem, const core::RowSettings& settings) {
  return settings.top_p < 1 && settings.top_k == problem.length;
}

/// The least key that top_p keeps of those from `least` up.
SOFTLY_DEVICE RankKey nucleus(Row& row, const Weight& weight, Levels levels, RankKey least,
                              const core::RowSettings& settings) {
  // Tokens more than temperature * ln(length / (1 - top_p)) below the maximum weigh under 1 - top_p of the
  // total, even if the whole row were such. So the cut-off lies above them.
  const float depth = __logf(float(row.job.problem.length) * rough_reciprocal(1 - settings.top_p)) + 0.1F;
  const float floor = __fmaf_rd(-settings.temperature, depth, detail::logit_at(levels.high));
  levels.low = max(max(levels.low, detail::level_in(least)), detail::level_of(floor));
  Goal goal{0, settings.top_p};
  if (least > kLeastKey || levels.low == levels.high)
    goal.amount = detail::least_weight(settings.top_p, row.measure(weight, least).total);
  return cutoff(row, weight, levels, goal);
}

/// Draws the token of a valid row. Unless the result is wanted `everywhere`, a block that does not have the
/// token may give an empty Draw.
SOFTLY_DEVICE Draw draw(Row& row, const Extremes& extremes, const core::RowSettings& settings,
                        bool everywhere) {
  const uint32_t top = extremes.levels.high;
  const float max_z = detail::logit_at(top);
  const bool greedy = settings.temperature < detail::kLeastTemperature || max_z == kInfinity<float>;
  if (greedy || settings.top_k == 1) {
    RankKey first = 0;
    each_in(row.tokens, From(bottom_of(top)),
            [&](float z, int id) { first = max(first, detail::rank_key(z, id)); });
    first = row.greatest(first);
    return {row.part == 0 && lane() == 0 ? first : 0, first, greedy ? 0 : detail::kFullWeight};
  }

  const Weight weight{{max_z, settings.temperature}};
  RankKey least = kLeastKey;
  if (settings.top_k < row.job.problem.length) {
    const TopK best = find_top_k(row, extremes, settings.top_k);
    if (best.count <= row.capacity()) {
      const int blocks = everywhere ? row.job.plan.blocks : 1;
      row.send_keys(best, blocks);
      return row.block < blocks ? draw_among(row, row.ranked(best, blocks), weight, settings) : Draw{};
    }
    least = best.least;
  }
  if (settings.top_p < 1) least = nucleus(row, weight, extremes.levels, least, settings);
  if (settings.min_p > 0)
    least = max(least, weight.least_key(detail::least_weight(settings.min_p, detail::kFullWeight), top));
  const Interval parts = row.measure(weight, least);
  return {row.locate(weight, least, parts, settings.chance.point(parts.total)), least, parts.total};
}

}  // namespace softly::cuda::sampling
