// Applies top_k, top_p and min_p to a row, and draws a token. Nothing is sorted: every filter keeps the
// tokens from some rank key up, and a few passes find that key, its cut-off.
#pragma once

#include "cpu/sampling/guess.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

struct Cutoff {
  RankKey key;
  bool listed;  // every token from the key up is among the row's candidates
};

/// Finds the goal's cut-off, or gives the lowest key in its bounds if the target is never reached. Otherwise
/// the key is among the row's candidates, and the row's sums hold the amounts above those.
///
/// One pass is enough after a good guess. Any other shows on which side of the guess, or in which bin of its
/// histogram, to look next.
template <class Measure>
Cutoff find_cutoff(const Row& row, const Measure& measure, const Goal& goal) {
  for (Range range = guess(row, measure, goal);;) {
    const Findings found = row.examine(measure, range);
    const bool listed = found.listed && range.high == goal.bounds.high;
    uint64_t rest = goal.target - found.above;
    if (found.above >= goal.target) {
      range = {range.high + 1, goal.bounds.high};
    } else if (found.inside < rest) {
      if (range.low == goal.bounds.low) return {range.low, listed};
      range = {goal.bounds.low, range.low - 1};
    } else if (found.listed) {
      return {row.candidates().select<Measure>(rest), listed};
    } else {
      range = row.histogram(range).find(rest);
    }
  }
}

/// The first `count` tokens in rank, or all that are above -inf if they are fewer.
inline Cutoff first_in_rank(const Row& row, int32_t count) {
  return find_cutoff(row, Count{}, {row.from(detail::kLeastKey), uint64_t(count), 0});
}

struct Draw {
  int32_t token;
  RankKey least_kept;
  uint64_t total;  // the kept weight; 0 for a greedy row, which has no weights
};

inline Draw draw_greedily(const Row& row) {
  int32_t piece = 0;
  while (row.max_of(piece) != row.max()) ++piece;
  row.list_piece(piece, detail::rank_key(row.max(), detail::kLastId));
  const RankKey first = row.candidates().key(0);
  return {detail::id_in(first), first, 0};
}

/// The kept tokens of a row whose maximum is finite. While they are few they are a list, and else they are
/// known by their least key and each piece's weight.
class Kept {
 public:
  Kept(const Row& row, float temperature)
      : row_(row), list_(row.candidates()), weight_{{row.max(), temperature}} {}

  void apply_top_k(int32_t k) {
    cutoff_ = first_in_rank(row_, k);
    if (!cutoff_.listed) return;
    weight_.prepare(list_);
    list_.drop_below(cutoff_.key);
  }

  void apply_top_p(float p) {
    const uint64_t before = total();
    const uint64_t target = detail::least_weight(p, before);
    if (cutoff_.listed) return raise_to(list_.select<Weight>(target));
    cutoff_ = find_cutoff(row_, weight_, {row_.from(cutoff_.key), target, before});
    list_.drop_below(cutoff_.key);
    for (int32_t i = 0; !cutoff_.listed && i < list_.size; ++i) {
      row_.sums()[list_.ids[i] / kPieceLength] += Weight::of(list_, i);
    }
  }

  void apply_min_p(float share) {
    const float least =
        weight_.weigher.least_logit(detail::least_weight(share, detail::kFullWeight), row_.max());
    raise_to(detail::rank_key(least, detail::kLastId));
  }

  /// Weighs the kept tokens anew.
  void set_temperature(float temperature) {
    weight_ = {{row_.max(), temperature}};
    summed_ = false;
    if (!cutoff_.listed) return;
    weight_.prepare(list_);
    list_.drop_below(cutoff_.key);
  }

  /// Inverse transform sampling, in the order of ids: the pieces' sums lead to one piece, which is scanned.
  [[nodiscard]] Draw draw(core::Chance chance) {
    const uint64_t kept = total();
    uint64_t point = chance.point(kept);
    if (!cutoff_.listed) {
      int32_t piece = 0;
      for (const uint64_t* sums = row_.sums(); sums[piece] <= point; ++piece) point -= sums[piece];
      row_.list_piece(piece, cutoff_.key);
      weight_.prepare(list_);
    }
    int32_t i = 0;
    for (; Weight::of(list_, i) <= point; ++i) point -= Weight::of(list_, i);
    return {list_.ids[i], cutoff_.key, kept};
  }

 private:
  void raise_to(RankKey key) {
    if (key <= cutoff_.key) return;
    cutoff_.key = key;
    summed_ = false;
    if (cutoff_.listed) list_.drop_below(key);
  }

  [[nodiscard]] uint64_t total() {
    if (cutoff_.listed) return Weight::total(list_);
    if (!summed_) {
      summed_ = true;
      return row_.measure(weight_, cutoff_.key);
    }
    uint64_t sum = 0;
    for (int32_t piece = 0; piece < row_.pieces(); ++piece) sum += row_.sums()[piece];
    return sum;
  }

  const Row& row_;
  Candidates& list_;
  Weight weight_;
  Cutoff cutoff_{detail::kLeastKey, false};
  bool summed_ = false;  // whether the row's sums are the kept weights
};

inline core::RowSettings settings_of(const core::SampleProblem& problem, int64_t row) {
  return core::row_settings(
      problem, row, [&](Role role) { return problem.real(role, row); },
      [&](Role role) { return problem.count(role, row); });
}

constexpr Draw kInvalidDraw{-1, 0, 0};

/// Opens a row, and draws its token. It gives kInvalidDraw for an invalid row.
inline Draw draw(Row& row, int64_t index, const core::RowSettings& settings) {
  if (!settings.valid || row.length() == 0) return kInvalidDraw;
  row.open({index, false, settings.penalties});
  row.find_maxima();
  if (row.has_nan() || row.max() == kMinusInfinity) return kInvalidDraw;
  if (settings.temperature < detail::kLeastTemperature || row.max() == kInfinity<float>)
    return draw_greedily(row);
  Kept kept(row, settings.filter_temperature);
  if (settings.top_k < row.length()) kept.apply_top_k(settings.top_k);
  if (settings.top_p < 1) kept.apply_top_p(settings.top_p);
  if (settings.min_p > 0) kept.apply_min_p(settings.min_p);
  if (settings.filter_temperature != settings.temperature) kept.set_temperature(settings.temperature);
  return kept.draw(settings.chance);
}

}  // namespace softly::cpu::SOFTLY_ISA::sampling
