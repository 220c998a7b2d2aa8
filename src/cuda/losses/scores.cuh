// The results of cross_entropy and token_stats for one row, and its gradient, as they follow from the row's
// state. The "ids" are the targets of cross_entropy, or the tokens of token_stats.
#pragma once

#include "cuda/losses/shaping.cuh"
#include "cuda/rows/operation.cuh"
#include "cuda/rows/pieces.cuh"
#include "cuda/rows/range.cuh"

namespace softly::cuda::losses {

/// With t = z - max, the gradient at a class that is none of the ids is, before the softcap's slope,
///
///     exp(t) * (level + tilt * t) - smoothing * the class's weight
///
/// An id adds the gradient of its own log-probability to that.
template <class W>
struct Coefficients {
  SoftmaxState<W> state;
  W origin;
  W level;
  W tilt;
  W smoothing;
  W of_logprobs;  // the sum of the gradients of the ids' log-probabilities
  W share;        // the maximum's probability
  W other_level;  // level, without the term for of_logprobs
};

/// The part of a Loss's Row that does not pass over the classes.
template <class Op>
class Scores {
  using T = typename Op::Element;
  using W = typename Op::W;
  using State = LossState<W>;
  static constexpr bool kStats = Op::kStats;
  static constexpr bool kGeneral = Op::kReader == Reader::general;
  using Id = IndexOf<Op>;

 protected:
  using Position = PositionOf<Op>;

 public:
  SOFTLY_DEVICE Scores(const Op& op, int64_t index)
      : op_(op),
        problem_(op.problem),
        index_(index),
        reduction_(op.reduction),
        given_id_(ids() == 1 ? op.id_of(index) : 0),
        chain_(W(op.factor)) {
    if constexpr (kStats) {
      if (!problem_.has(kTemperature)) return;
      const double inverse =
          tempering_slope(checked_temperature<W>(core::row_real(problem_, kTemperature, index, 1)));
      reduction_.set_scale(detail::split_scale<W>(isnan(inverse) ? 1 : inverse));
      chain_ = W(inverse);
    }
  }

  /// The logits are not read if the target is ignore_index, or if a given state has all that is asked.
  [[nodiscard]] SOFTLY_DEVICE bool skipped() const {
    return (!kStats && given_id_ == problem_.ignore_index) || !op_.reads_input();
  }

  [[nodiscard]] SOFTLY_DEVICE core::Span span() const { return {0, skipped() ? 0 : problem_.length}; }

  /// Whether the temperature is 0. The row's state is then its Leader, the argmax, and has no sums.
  [[nodiscard]] SOFTLY_DEVICE bool greedy() const { return kStats && chain_ == 0; }

  /// Reads the ids and the upstream gradients, which the results need besides the state. A whole team calls
  /// it.
  SOFTLY_DEVICE void prepare(Team team) {
    only_id_ = Id(given_id_);
    if constexpr (!kGeneral) {
      if (uint64_t(given_id_) >= uint32_t(problem_.length)) only_id_ = kNoClass;
      only_id_ =
          opaque(given_id_ == problem_.ignore_index ? -1 : only_id_);  // or each use would work it out anew
    }
    each_id(team, [&](int64_t item, Id id) {
      if (is_ignored(id)) return;
      counted_ += 1;
      held_ += in_row(position_of(id)) ? 1 : 0;
      if (kStats && !op_.reduces) upstream_ += share_of(item);
    });
    if (ids() > 1) {
      counted_ = team.reduce(counted_, Plus{});
      held_ = team.reduce(held_, Plus{});
      upstream_ = team.reduce(upstream_, Plus{});
    }
    if (stored()) held_ = StoredState<W>(problem_, kFromState, index_)[kStateHeld];
    if constexpr (kStats) {
      if (op_.reduces) return;
      of_entropy_ = W(read(kEntropyUpstream, 0, 0));
      of_logsumexp_ = W(read(kLogsumexpUpstream, 0, 0));
    } else {
      if (problem_.weight.dtype != core::kAbsent && Position(only_id_) < Position(problem_.vocab_size))
        target_weight_ = W(problem_.weight_of(only_id_));
      if (!op_.reduces)
        chain_ =
            W(read(kUpstream, 0, problem_.upstream) * (op_.found_factor ? *op_.found_factor : op_.factor));
    }
  }

  [[nodiscard]] SOFTLY_DEVICE State given_state() const {
    return StoredState<W>(problem_, kFromState, index_).read();
  }

  [[nodiscard]] SOFTLY_DEVICE State earlier_state(const Pieces& pieces) const {
    return stored() ? given_state() : merged_state<State>(pieces, index_);
  }

  template <class Count, class StateAt>
  [[nodiscard]] SOFTLY_DEVICE State merge(Team team, Count count, StateAt state_at) const {
    if (greedy()) return merge_leaders<W>(team, count, state_at);
    return reduction_.merge_all(team, count, state_at, kStats, smooths());
  }

  SOFTLY_DEVICE void write_reduction(const State& total) {
    prepare(Team{1});
    write_all_results(Team{1}, checked(total));
  }

 protected:
  [[nodiscard]] SOFTLY_DEVICE int64_t ids() const { return kStats && kGeneral ? problem_.ids : 1; }
  [[nodiscard]] SOFTLY_DEVICE bool smooths() const { return !kStats && op_.smooths; }

  /// Whether the caller gives the row's state, and whether it wants it.
  [[nodiscard]] SOFTLY_DEVICE bool stored() const { return kGeneral && problem_.has(kFromState); }
  [[nodiscard]] SOFTLY_DEVICE bool stores() const { return kGeneral && problem_.has(kToState); }

  /// Whether label smoothing gives each class a weight of its own.
  [[nodiscard]] SOFTLY_DEVICE bool weighs() const { return !kStats && kGeneral && op_.weighs; }
  [[nodiscard]] SOFTLY_DEVICE W class_weight(int64_t position) const {
    return W(problem_.weight_of(problem_.vocab_start + position));
  }

  /// After prepare(), makes the state NaN if the temperature is bad, an id is no class, or a greedy row has
  /// no leader.
  [[nodiscard]] SOFTLY_DEVICE State checked(State total) const {
    const bool has_all = !kGeneral || stored() || problem_.classes == problem_.vocab_size;
    const bool lacks =
        (kGeneral ? held_ != counted_ : only_id_ == kNoClass) || (greedy() && !total.leader().valid());
    if ((kStats && isnan(chain_)) || (has_all && lacks)) total.softmax.rest = kNan<W>;
    return total;
  }

  /// Writes the results from a checked state. The team writes those of the ids whose position it `holds`,
  /// with `shaped(position)` as their u. The one team that `leads` the row writes all the others.
  template <class Holds, class Shaped>
  SOFTLY_DEVICE void write_results(Team team, const State& total, bool leads, Holds holds,
                                   Shaped shaped) const {
    if (!op_.has_results) return;
    const auto ending = reduction_.ending(total.softmax, true, kNan<W>);
    const W zero_or_nan = total.softmax.rest;  // for a greedy row
    each_id(
        team,
        [&](int64_t item, Id id) {
          const bool ignored = is_ignored(id);
          const bool fetched = !ignored && !stored() && in_row(position_of(id));
          if (fetched ? !holds(position_of(id)) : !leads) return;
          W u = fetched ? shaped(position_of(id)) : -kInfinity<W>;
          if (stored()) u = StoredState<W>(problem_, kFromState, index_)[kStatePicked + item];
          if (stores()) StoredState<W>(problem_, kToState, index_)[kStatePicked + item] = u;
          const W logprob =
              greedy() ? total.leader().logprob(id) + zero_or_nan : reduction_.result({u}, true, ending);
          const W result = ignored ? 0 : kStats ? logprob : loss_of(total, logprob, ending.factor);
          write_result(kResult, item, result);
          if (!kStats && op_.row_losses) op_.row_losses[index_] = ignored ? W(-0.0) : result + 0;
        },
        true);
    if (!leads || team.rank() != 0) return;
    if (stores()) {
      // What an ignored row has summed may be anything.
      StoredState<W>(problem_, kToState, index_)
          .write(skipped() ? Op::no_state() : total, reduction_.scale(), held_, greedy());
    }
    if (!kStats) return;
    write_result(kEntropy, 0, greedy() ? zero_or_nan : mean_gap(total) - ending.factor);
    write_result(kLogsumexp, 0, greedy() ? zero_or_nan : reduction_.logsumexp(total.softmax, -ending.factor));
  }

  /// The same for the whole row, with the logits from global memory.
  SOFTLY_DEVICE void write_all_results(Team team, const State& total) const {
    write_results(
        team, total, true, [](Position) { return true; },
        [&](int64_t position) { return shaped(*element<const T>(kLogits, position), total); });
  }

  /// The same for cross_entropy, in a thread that is alone in its team. One that `holds` the target has its
  /// `logit`.
  SOFTLY_DEVICE void write_loss(const State& total, bool leads, bool holds, T logit) const {
    const W u = shaped(logit, total);
    write_results(Team{1}, total, leads, [&](Position) { return holds; }, [&](Position) { return u; });
  }

  [[nodiscard]] SOFTLY_DEVICE W shaped(T x, const State& total) const {
    const W u = op_.shaping.capped(kGeneral ? op_.shaping.oriented(widen(x)) : widen(x));
    return u > total.softmax.max ? total.softmax.max : u;
  }

  /// Whether a row with this checked state can have a gradient other than 0.
  [[nodiscard]] SOFTLY_DEVICE bool live(const State& total) const {
    if (greedy() && !isnan(total.softmax.rest)) return false;
    return (kGeneral ? counted_ > 0 : !is_ignored(only_id_)) || of_entropy_ != 0 || of_logsumexp_ != 0;
  }

  [[nodiscard]] SOFTLY_DEVICE Coefficients<W> coefficients(const State& total) const {
    const auto [origin, share] = reduction_.ending(total.softmax, false, kNan<W>);
    W of_logprobs = upstream_;
    W level = 0;
    W tilt = 0;
    W smoothing = 0;
    if (kStats) {
      // The entropy's gradient is -p * (log(p) + entropy), where log(p) + entropy = t + mean_gap().
      tilt = -of_entropy_ * chain_;
      level = of_logsumexp_ * chain_ + tilt * mean_gap(total);
    } else {
      of_logprobs = -chain_ * (target_weight_ * op_.confidence);
      smoothing = chain_ * op_.spread;
      level = smoothing * total.mass;
      if (op_.z_loss > 0)
        level +=
            2 * chain_ * (op_.z_loss * reduction_.logsumexp(total.softmax, log_one_plus(total.softmax.rest)));
    }
    return {total.softmax, origin,       (level - of_logprobs) * share, tilt * share, smoothing, of_logprobs,
            share,         level * share};
  }

  /// The gradient of u at a class that is none of the ids, and has `weight` in the smoothing. A false `tilts`
  /// says that row.tilt is 0.
  template <class Tilts>
  [[nodiscard]] SOFTLY_DEVICE W gradient(const Coefficients<W>& row, Tilts tilts, W u, W weight = 1) const {
    const W gap = reduction_.gap(u, row.origin);
    const W level = tilts ? fma(row.tilt, reduction_.finite_exponent(gap), row.level) : row.level;
    return fma(reduction_.weight(gap, false), level, -row.smoothing * weight);
  }

  /// Deals the ids that are not ignored to the team's lanes, and calls `body(position)` with each.
  template <class Body>
  SOFTLY_DEVICE void each_position(Team team, Body body) const {
    each_id(
        team,
        [&](int64_t /*item*/, Id id) {
          if (!is_ignored(id)) body(position_of(id));
        },
        true);
  }

  /// The gradient of u at a class that some ids name.
  [[nodiscard]] SOFTLY_DEVICE W gradient_at_id(const Coefficients<W>& row, W u, Position position) const {
    W own = kStats ? 0 : row.of_logprobs;
    if (kStats) {
      each_id(Team{1}, [&](int64_t item, Id id) {
        if (!is_ignored(id) && position_of(id) == position) own += share_of(item);
      });
    }
    // If all the ids are this class, its gradient has the factor 1 - p, which would cancel near p = 1. So
    // that is computed as the other classes' probability, (rest + (1 - weight)) / (1 + rest).
    const W gap = reduction_.gap(u, row.origin);
    const W weight = reduction_.weight(gap, false);
    const bool alone = !kStats || own == row.of_logprobs;
    W level = alone ? row.other_level : row.level;
    if (kStats) level = fma(row.tilt, reduction_.finite_exponent(gap), level);
    if (alone) own *= (row.state.rest + (1 - weight)) * row.share;
    return fma(weight, level, own) - row.smoothing * target_weight_;
  }

  /// The gradient of the logit there.
  [[nodiscard]] SOFTLY_DEVICE W logit_gradient_at_id(const Coefficients<W>& row, const State& total, T logit,
                                                     Position position) const {
    const W of_u = gradient_at_id(row, shaped(logit, total), position);
    return op_.shaping.caps() ? of_u * op_.shaping.softcap().slope(widen(logit), false) : of_u;
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE E* element(core::Operand operand, int64_t position) const {
    return static_cast<E*>(problem_.array[operand].data) + problem_.row_offset(operand, index_) +
           position * problem_.dims[0].stride[operand];
  }

  /// Writes 0 to the gradient past the last class, as thread `rank` of `threads`.
  SOFTLY_DEVICE void clear_padding(int64_t rank, int64_t threads) const {
    if constexpr (kGeneral) {
#pragma unroll 1
      for (int64_t j = problem_.length + rank; j < op_.padded_length; j += threads)
        *element<T>(kGradient, j) = T(W{0});
    }
  }

  /// An id's position in the row. It lies beyond the row for a class of another shard, or for no class.
  [[nodiscard]] SOFTLY_DEVICE Position position_of(Id id) const {
    return Position(id) - Position(kGeneral ? problem_.vocab_start : 0);
  }

  /// That of cross_entropy's target.
  [[nodiscard]] SOFTLY_DEVICE Position target() const { return position_of(only_id_); }

  const Op& op_;
  const Indexed<LossProblem, !kGeneral>& problem_;
  int64_t index_;
  /// Only token_stats has a scale for each row.
  std::conditional_t<kStats, LossReduction<W>, const LossReduction<W>&> reduction_;

 private:
  static constexpr int kNoClass = INT_MAX;

  [[nodiscard]] SOFTLY_DEVICE bool is_ignored(Id id) const {
    return kGeneral ? id == problem_.ignore_index : id < 0;
  }
  [[nodiscard]] SOFTLY_DEVICE bool in_row(Position position) const {
    return kGeneral ? position < Position(problem_.length) : position < kNoClass;
  }

  [[nodiscard]] SOFTLY_DEVICE int64_t offset_of(core::Operand operand, int64_t item) const {
    return op_.list_offset(operand, index_) + item * problem_.step[operand];
  }

  /// An item of the row's list of upstream gradients, or `absent`.
  [[nodiscard]] SOFTLY_DEVICE double read(core::Operand operand, int64_t item, double absent) const {
    if (!problem_.has(operand)) return absent;
    const core::Array& array = problem_.array[operand];
    const int64_t offset = offset_of(operand, item);
    return kGeneral ? core::read_real(array, offset) : static_cast<const W*>(array.data)[offset];
  }

  /// Deals the ids to a team's lanes: calls `body(item, id)`. A lone id goes to every lane, unless it is
  /// wanted `once`.
  template <class Body>
  SOFTLY_DEVICE void each_id(Team team, Body body, bool once = false) const {
    if constexpr (kStats && kGeneral) {
      const bool only = ids() == 1;
#pragma unroll 1
      for (int64_t item = only && !once ? 0 : team.rank(); item < ids(); item += team.size)
        body(item, only ? given_id_ : core::read_count(problem_.array[kIds], offset_of(kIds, item)));
    } else if (!once || team.rank() == 0) {
      body(0, only_id_);
    }
  }

  /// The upstream gradient of a token's log-probability, times the chain rule's factor.
  [[nodiscard]] SOFTLY_DEVICE W share_of(int64_t item) const {
    return problem_.has(kUpstream) ? W(read(kUpstream, item, 0)) * chain_ : 0;
  }

  SOFTLY_DEVICE void write_result(core::Operand operand, int64_t item, W value) const {
    if (problem_.has(operand))
      static_cast<W*>(problem_.array[operand].data)[offset_of(operand, item)] = value;
  }

  /// The mean of max - z under the softmax. The entropy is this plus log(1 + rest).
  static SOFTLY_DEVICE W mean_gap(const State& total) {
    return -total.moment * reciprocal(1 + total.softmax.rest);
  }

  /// With w the target's weight, and w_c and p_c those of each class, the loss is
  ///
  ///     -confidence * w * logprob - spread * sum(w_c * log(p_c)) + z_loss * logsumexp^2
  ///
  /// A term whose option is 0 is left out, since it may be infinite.
  [[nodiscard]] SOFTLY_DEVICE W loss_of(const State& total, W logprob, W top_logprob) const {
    W loss = -(logprob * (target_weight_ * op_.confidence));
    if (smooths()) loss -= fma(total.mass, top_logprob, total.gaps) * op_.spread;
    if (op_.z_loss == 0) return loss;
    const W logsumexp = reduction_.logsumexp(total.softmax, -top_logprob);
    return fma(logsumexp * op_.z_loss, logsumexp, loss);
  }

  int64_t given_id_;  // if the row has just one
  /// The same after prepare(). The usual reader has it in 32 bits: a class, kNoClass, or -1 for ignore_index.
  Id only_id_ = 0;

  /// The chain rule's factor from the results to the logits. It is NaN for a bad temperature, and 0 if
  /// greedy.
  W chain_;
  W counted_ = 0;   // the ids that are not ignored
  W held_ = 0;      // and those of them that are among this row's classes
  W upstream_ = 0;  // the sum of share_of() over the ids
  W of_entropy_ = 0;
  W of_logsumexp_ = 0;
  W target_weight_ = 1;
};

}  // namespace softly::cuda::losses
