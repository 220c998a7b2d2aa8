// Computes cross_entropy or token_stats for a group of rows: their states first, and from those the results
// and the gradient.
#pragma once

#include "cpu/losses/gradient.hpp"
#include "cpu/losses/greedy.hpp"
#include "cpu/losses/reduce.hpp"

namespace softly::cpu::SOFTLY_ISA::losses {

template <class W, bool kAcross>
class Scoring {
 public:
  Scoring(const LossJob& job, int thread)
      : job_(job), problem_(job.problem), group_(job), tiles_(group_, live_, thread) {
    set_temperature(0, kGroupRows, problem_.temperature);
  }

  void run(int64_t index) {
    group_.open(index);
    if constexpr (!kAcross) {  // token_stats runs along the last axis
      if (problem_.task == Task::token_stats) return run_token_stats();
    }
    run_cross_entropy();
  }

 private:
  using V = Vec<W>;

  /// Up to here, comparing every class with a vector of ids is quicker than fetching each row's own logit.
  static constexpr int64_t kMostClassesToScan = 2 * kLanes<W>;

  void run_cross_entropy() {
    ids_.read(group_, 0);
    group_.by_lanes([&](int64_t r) { live_.set_lanes(r, ids_.counted.lanes(r)); });
    find_states();
    pick(0);
    states_.write(group_);
    read_target_weights();
    if (problem_.has(kGradient)) group_.read(kUpstream, 0, upstream_, problem_.upstream);
    const bool has_total = problem_.total.dtype != core::kAbsent;
    if (has_total || problem_.has(kResult)) find_losses();
    group_.write(kResult, 0, result_);
    if (has_total) {
      __builtin_memcpy(static_cast<W*>(job_.row_values) + group_.first_row(), result_.at,
                       group_.rows() * sizeof(W));
    }
    if (!problem_.has(kGradient)) return;
    find_loss_coefficients();
    write_gradient(job_, tiles_, [&](const Tile& tile) { form_gradient(tile); });
  }

  /// Whether work() has all of the group's u, once find_states() has run.
  [[nodiscard]] bool has_staged_all() const {
    return kAcross && !problem_.has(kFromState) && problem_.classes <= job_.plan.piece_length;
  }

  void form_gradient(const Tile& tile) {
    if constexpr (kAcross) {
      ids_.place_in(tile, places_);
      const Lines<W> u = has_staged_all() ? tiles_.work() : tiles_.read_once(tile);
      form_classes(job_, tiles_, tile, u, states_, coefficients_, ids_, places_, numbers_[kRate].lanes(0));
    } else {
      form_rows(tiles_, tile, states_, coefficients_);
      problem_.ids == 1 ? put_own(tile) : add_each_token(tile);
    }
  }

  void read_target_weights() {
    if (problem_.weight.dtype == core::kAbsent) {
      return group_.by_lanes([&](int64_t r) { target_weight_.set_lanes(r, splat<W>(1)); });
    }
    for (int64_t r = 0; r < group_.rows(); ++r) {
      if (live_.at[r] == 0) continue;
      target_weight_.at[r] = W(problem_.weight_of(ids_.positions[r] + problem_.vocab_start));
    }
  }

  /// With s the label smoothing, n the vocabulary's size and w the class weights, a row's loss is
  ///
  ///     -(1 - s) * w[target] * logprob[target] - s / n * sum(w * logprob) + z_loss * logsumexp^2
  ///
  /// A term whose option is 0 is left out, since it may be infinite.
  [[gnu::flatten, gnu::noinline]] void find_losses() {
    const bool smooths = problem_.label_smoothing > 0;
    const bool pulls = problem_.z_loss > 0;
    group_.by_lanes([&, z_loss = W(problem_.z_loss)](int64_t r) {
      const Distribution<W> distribution = distribution_at(r);
      V loss = -(distribution.logprob(picked_.lanes(r)) * (target_weight_.lanes(r) * confidence_));
      if (smooths) loss -= distribution.weighted_logprobs() * spread_;
      if (pulls) {
        const V logsumexp = distribution.logsumexp();
        loss += logsumexp * z_loss * logsumexp;
      }
      result_.set_lanes(r, live_.lanes(r) == 0 ? V{} : loss);
    });
  }

  /// Sets the Coefficients of that loss's gradient.
  [[gnu::flatten, gnu::noinline]] void find_loss_coefficients() {
    const bool pulls = problem_.z_loss > 0;
    const auto share = splat_each(factor<W>(problem_.scale / job_.divisor));
    group_.by_lanes([&, z_loss = W(problem_.z_loss)](int64_t r) {
      const Distribution<W> distribution = distribution_at(r);
      const V weight = target_weight_.lanes(r);
      const V pull = pulls ? distribution.logsumexp() * z_loss : V{};
      const V chain = times(upstream_.lanes(r), share);
      const V smoothing = chain * spread_;
      const V of_logprob = -chain * (weight * confidence_);
      const V of_logsumexp = smoothing * states_.field[kStateMass].lanes(r) + 2 * chain * pull;
      coefficients_.smoothing.set_lanes(r, smoothing);
      set_coefficients(r, distribution, of_logprob, of_logsumexp, V{}, smoothing * weight);
    });
  }

  void run_token_stats() {
    if (problem_.has(kTemperature)) {
      const core::Array array = problem_.array[kTemperature];
      has_greedy_ = false;
      group_.for_each_row(kTemperature, 0, [&](int64_t r, int64_t offset) {
        set_temperature(r, r + 1, checked_temperature<W>(core::read_real(array, offset)));
      });
    }
    group_.by_lanes([&](int64_t r) { live_.set_lanes(r, chain_.lanes(r)); });  // all but the greedy rows
    find_states();
    if (has_greedy_ && !problem_.has(kFromState)) {
      group_.by_lanes([&](int64_t r) { live_.set_lanes(r, chain_.lanes(r) == 0 ? splat<W>(1) : V{}); });
      find_leaders(group_, tiles_, states_);
    }
    states_.write(group_);
    for_each_greedy([&](int64_t r) { make_one_hot(states_, r); });
    group_.by_lanes([&](int64_t r) {
      live_.set_lanes(r, V{});
      upstream_sum_.set_lanes(r, V{});
    });
    for (int64_t item = 0; item < problem_.ids; ++item) end_token(item);
    group_.write(kToState, kStateHeld, states_.field[kStateHeld]);  // only now have the tokens been counted
    write_each(kEntropy, 0, [&](int64_t r) { return distribution_at(r).entropy(); });
    write_each(kLogsumexp, 0, [&](int64_t r) { return distribution_at(r).logsumexp(); });
    if (problem_.has(kGradient)) write_stats_gradient();
  }

  void end_token(int64_t item) {
    read_token(item);
    pick(item);
    for_each_greedy([&](int64_t r) {
      picked_.at[r] = leader_of(states_, r).logprob(ids_.positions[r] + problem_.vocab_start);
    });
    write_each(kResult, item, [&](int64_t r) {
      return ids_.counted.lanes(r) == 0 ? V{} : distribution_at(r).logprob(picked_.lanes(r));
    });
    group_.by_lanes([&](int64_t r) {
      live_.set_lanes(r, live_.lanes(r) + ids_.counted.lanes(r));
      upstream_sum_.set_lanes(r, upstream_sum_.lanes(r) + upstream_.lanes(r));
    });
  }

  /// Sets `ids_`, and `upstream_` to the gradient of the token's log-probability times `chain_`.
  void read_token(int64_t item) {
    ids_.read(group_, item);
    group_.read(kUpstream, item, upstream_);
    group_.by_lanes(
        [&](int64_t r) { upstream_.set_lanes(r, ids_.counted.lanes(r) == 0 ? V{} : chained(upstream_, r)); });
  }

  /// A result's gradient times `chain_`. A greedy row's is 0 even if that gradient is not finite.
  [[nodiscard]] V chained(const Numbers<W>& gradients, int64_t r) const {
    return chain_.lanes(r) == 0 ? V{} : gradients.lanes(r) * chain_.lanes(r);
  }

  template <class Visit>
  SOFTLY_INLINE void for_each_greedy(Visit visit) const {
    if (!has_greedy_) return;
    for (int64_t r = 0; r < group_.rows(); ++r) {
      if (chain_.at[r] == 0) visit(r);
    }
  }

  /// A row that has no counted token, and no other gradient, gets 0 whatever it holds. So does a greedy row
  /// that is not NaN.
  void write_stats_gradient() {
    Numbers<W> of_entropy;
    Numbers<W> of_logsumexp;
    group_.read(kEntropyUpstream, 0, of_entropy);
    group_.read(kLogsumexpUpstream, 0, of_logsumexp);
    group_.by_lanes([&](int64_t r) {
      live_.set_lanes(r, live_.lanes(r) + magnitude(of_entropy.lanes(r)) + magnitude(of_logsumexp.lanes(r)));
      // The entropy's gradient is -p * (log(p) + entropy) = -p * (t / log2(e) + mean_gap).
      const Distribution<W> distribution = distribution_at(r);
      const V entropy = chained(of_entropy, r);
      const V level = chained(of_logsumexp, r) - entropy * distribution.mean_gap();
      set_coefficients(r, distribution, upstream_sum_.lanes(r), level, entropy / -kLog2e<W>, V{});
    });
    for_each_greedy([&](int64_t r) {
      if (states_.field[kStateWeights].at[r] == 0) live_.at[r] = 0;
    });
    write_gradient(job_, tiles_, [&](const Tile& tile) { form_gradient(tile); });
  }

  /// Sets the Coefficients of the gradient p * (level + tilt * t - of_logprobs), where p = 2^t / total.
  /// `of_logprobs` is the sum of the upstream gradients of the row's log-probabilities, and each id later
  /// gets its own added.
  ///
  /// Where a row has one id, `own` is the whole gradient there, less `own_smoothing`. It is computed from
  /// the other classes' weights, since 1 - p would cancel where p is near 1.
  void set_coefficients(int64_t r, const Distribution<W>& distribution, V of_logprobs, V level, V tilt,
                        V own_smoothing) {
    const V share = 1 / distribution.total();
    coefficients_.level.set_lanes(r, (level - of_logprobs) * share);
    coefficients_.tilt.set_lanes(r, tilt * share);
    const V t = distribution.exponent(picked_.lanes(r));
    const V weight = exp2(t);
    const V others = distribution.excess() + (1 - weight);
    coefficients_.own.set_lanes(
        r, (of_logprobs * others + weight * multiply_add(tilt, t, level)) * share - own_smoothing);
  }

  void put_own(const Tile& tile) const {
    for_each_id(tile, [&](int64_t r, W& gradient) { gradient = coefficients_.own.at[r]; });
  }

  void add_each_token(const Tile& tile) {
    for (int64_t item = 0; item < problem_.ids; ++item) {
      read_token(item);
      for_each_id(tile, [&](int64_t r, W& gradient) { gradient += upstream_.at[r]; });
    }
  }

  /// Calls visit(r, its element of the gradient) for each of `ids_` that lies in the tile.
  template <class Visit>
  SOFTLY_INLINE void for_each_id(const Tile& tile, Visit visit) const {
    const Lines<W> room = tiles_.room(tile);
    for (int64_t r = tile.row; r < tile.row + tile.rows; ++r) {
      if (ids_.among(r, tile.first, tile.count)) visit(r, *tiles_.place(room, tile, r, ids_.positions[r]));
    }
  }

  /// Sets the temperature of the rows from `first` to `end`. A NaN becomes a sink of NaN, which makes every
  /// result NaN. A greedy row has the numbers of temperature 1, for make_one_hot().
  [[gnu::noinline]] void set_temperature(int64_t first, int64_t end, double temperature) {
    const double after_cap =
        (problem_.softcap > 0 ? 1 : problem_.scale) / (temperature == 0 ? 1 : temperature);
    const RowNumbers<W> numbers = __builtin_isnan(temperature)
                                      ? row_numbers<W>(kNoOptions, 1, temperature)
                                      : row_numbers<W>(kNoOptions, after_cap, core::Settings::kNoSink);
    for (int64_t r = first; r < smaller(end, job_.plan.group_rows); ++r) {
      for_each_index<kRowNumberCount>([&](int i) { numbers_[i].at[r] = numbers.at[i]; });
      chain_.at[r] = W(tempering_slope(temperature));
    }
    has_greedy_ |= temperature == 0;
  }

  void find_states() {
    problem_.has(kFromState) ? states_.read(group_, kFromState)
                             : reduce(group_, tiles_, numbers_[kRate], states_);
  }

  /// Sets `picked_` to each row's u at its id in `ids_`, which is item `item` of its list.
  [[gnu::noinline]] void pick(int64_t item) {
    if (problem_.has(kFromState)) return group_.read(kFromState, kStatePicked + item, picked_);
    has_staged_all() && problem_.classes <= kMostClassesToScan ? scan_for_ids() : look_up_ids();
    Numbers<W>& held = states_.field[kStateHeld];
    group_.by_lanes([&](int64_t r) {
      picked_.set_lanes(r, ids_.held.lanes(r) == 0 ? splat(-kInfinity<W>) : picked_.lanes(r));
      held.set_lanes(r, held.lanes(r) + ids_.held.lanes(r));
    });
    group_.write(kToState, kStatePicked + item, picked_);
  }

  void look_up_ids() {
    const int64_t along = problem_.dims[0].stride[kLogits];
    const int64_t classes = problem_.classes;
    with_elements<W>(problem_.array[kLogits], [&]<class T>(const T* logits) {
      alignas(kCacheLine) T found[kGroupRows];
      group_.by_lanes([&](int64_t r) { store(found + r, Whole{}, V{}); });
      group_.for_each_row(kLogits, 0, [&](int64_t r, int64_t start) {
        if (ids_.among(r, 0, classes)) found[r] = logits[start + ids_.positions[r] * along];
      });
      group_.by_lanes([&](int64_t r) { picked_.set_lanes(r, load(found + r, Whole{})); });
    });
    if (tiles_.shaping().changes_nothing()) return;
    group_.by_lanes([&](int64_t r) { picked_.set_lanes(r, tiles_.shaping()(picked_.lanes(r))); });
  }

  void scan_for_ids() {
    const Tile all{0, group_.rows(), 0, problem_.classes};
    const Lines<W> u = tiles_.work();
    ids_.place_in(all, places_);
    group_.by_lanes([&](int64_t r) {
      V picked{};
      V left = places_.lanes(r);
      for (int64_t line = 0; line < all.count; ++line, left -= 1)
        picked = left == 0 ? u.at(line).get(r, Whole{}) : picked;
      picked_.set_lanes(r, picked);
    });
  }

  [[nodiscard]] SOFTLY_INLINE Distribution<W> distribution_at(int64_t r) const {
    return {states_.lanes(r), Bundle<W, kRowNumberCount>::of([&](int i) { return numbers_[i].lanes(r); })};
  }

  /// Writes the lanes of value(r) to an operand, if it is there.
  template <class Value>
  void write_each(Operand operand, int64_t item, Value value) {
    if (!problem_.has(operand)) return;
    group_.by_lanes([&](int64_t r) { result_.set_lanes(r, value(r)); });
    group_.write(operand, item, result_);
  }

  Numbers<W> live_;  // not 0 for the rows that have to be read
  Numbers<W> numbers_[kRowNumberCount];
  Numbers<W> chain_;  // the chain rule's factor: 1 / temperature, or 0 for a greedy row
  Ids<W> ids_;
  States<W> states_;
  Numbers<W> picked_;
  Numbers<W> target_weight_;
  Numbers<W> result_;
  Numbers<W> upstream_;
  Numbers<W> upstream_sum_;  // over a row's tokens
  Numbers<W> places_;        // of the rows' ids in a tile
  Coefficients<W> coefficients_;

  bool has_greedy_ = false;  // among the group's rows
  const LossJob& job_;
  const LossProblem& problem_;
  W confidence_ = W(1 - problem_.label_smoothing);
  W spread_ = W(problem_.label_smoothing / double(problem_.vocab_size));
  Group<W> group_;
  Tiles<W, kAcross> tiles_;
};

}  // namespace softly::cpu::SOFTLY_ISA::losses
