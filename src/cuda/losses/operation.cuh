// cross_entropy and token_stats as the kernels see them: what one row adds up, and what follows from that.
#pragma once

#include "cuda/losses/launch.hpp"
#include "cuda/losses/shaping.cuh"
#include "cuda/rows/dispatch.cuh"

namespace softly::cuda::losses {

/// A kernel's argument. Unless it is `General`, the logits need no shaping, and the smoothing has no weights.
template <class T, bool General>
struct Loss {
  using Element = T;
  using W = Work<T>;
  using State = LossState<W>;
  using Ending = State;  // what the second reading of a split row starts from
  static constexpr bool kGeneral = General;

  class Row;

  LossProblem problem;
  LossReduction<W> reduction;
  Shaping<W> shaping;
  AddressRange readable;
  int64_t padded_length;
  double factor;               // scale / temperature / divisor, or 0 at temperature 0
  const double* found_factor;  // in its place, or null
  W* row_losses;               // for a total, or null
  W confidence;
  W spread;
  W z_loss;
  bool moments;
  bool smooths;

  explicit Loss(const LossLaunch& call)
      : problem(call.plan.classes),
        reduction(detail::split_scale<W>((problem.softcap > 0 ? 1 : problem.scale) *
                                         tempering_slope(problem.temperature)),
                  problem.length | 1),
        shaping(problem),
        readable(address_range(problem, kLogits)),
        padded_length(call.padded_length),
        factor(problem.scale * tempering_slope(problem.temperature) /
               (problem.has_divisor ? problem.divisor : 1)),
        found_factor(call.plan.finds_divisor ? reinterpret_cast<const double*>(call.scratch) : nullptr),
        row_losses(problem.total.dtype != core::kAbsent
                       ? reinterpret_cast<W*>(call.scratch + call.plan.losses_offset)
                       : nullptr),
        confidence(W(1 - problem.label_smoothing)),
        spread(W(problem.label_smoothing > 0 ? problem.label_smoothing / double(problem.vocab_size) : 0)),
        z_loss(W(problem.z_loss)),
        moments(problem.task == Task::token_stats),
        smooths(problem.label_smoothing > 0) {}

  template <class Body>
  SOFTLY_DEVICE void with_form(Body body) const {
    body(Flag<true>{});
  }
};

/// Before the cap's slope, and but for the ids' own shares, every gradient here is
///
///     exp(t) * (level + tilt * t) - smoothing * the class's weight
template <class W>
struct Coefficients {
  SoftmaxState<W> state;
  W origin;
  W level;
  W tilt;
  W smoothing;
  W of_logprobs;  // the sum of the ids' shares
  W share;        // the maximum's probability
  W other_level;  // level, without what the ids take
};

template <class T, bool General>
class Loss<T, General>::Row {
 public:
  SOFTLY_DEVICE Row(const Loss& op, int64_t index)
      : reduction(op.reduction),
        op_(op),
        problem_(op.problem),
        index_(index),
        only_id_(problem_.ids == 1 ? read_id(0) : 0) {
    chain_ = W(op.factor);
    if (!problem_.has(kTemperature)) return;
    const double inverse =
        tempering_slope(checked_temperature<W>(core::row_real(problem_, kTemperature, index, 1)));
    reduction.set_scale(detail::split_scale<W>(isnan(inverse) ? 1 : inverse));
    chain_ = W(inverse);
  }

  /// Whether its logits count for nothing, and are not to be read.
  [[nodiscard]] SOFTLY_DEVICE bool skipped() const {
    return !op_.moments && only_id_ == problem_.ignore_index;
  }

  /// Whether its state is a leader, and not sums.
  [[nodiscard]] SOFTLY_DEVICE bool greedy() const { return op_.moments && chain_ == 0; }

  /// Fetches what the endings need besides the state. A whole team calls it.
  SOFTLY_DEVICE void prepare(Team team) {
    const bool differentiates = problem_.has(kGradient);
    each_id(team, [&](int64_t item, int64_t id) {
      if (id == problem_.ignore_index) return;
      counted_ += 1;
      held_ += position_of(id) < uint64_t(problem_.length) ? 1 : 0;
      if (differentiates && op_.moments) upstream_ += share_of(item);
    });
    if (problem_.ids > 1) {
      counted_ = team.reduce(counted_, Plus{});
      held_ = team.reduce(held_, Plus{});
      upstream_ = team.reduce(upstream_, Plus{});
    }
    if (problem_.has(kFromState)) held_ = StoredState<W>(problem_, kFromState, index_)[kStateHeld];
    if (op_.moments) {
      of_entropy_ = W(core::row_real(problem_, kEntropyUpstream, index_, 0));
      of_logsumexp_ = W(core::row_real(problem_, kLogsumexpUpstream, index_, 0));
      return;
    }
    if (uint64_t(only_id_) < uint64_t(problem_.vocab_size)) target_weight_ = W(problem_.weight_of(only_id_));
    if (differentiates)
      chain_ = W(core::row_real(problem_, kUpstream, index_, problem_.upstream) *
                 (op_.found_factor ? *op_.found_factor : op_.factor));
  }

  [[nodiscard]] SOFTLY_DEVICE W oriented(W x) const { return General ? op_.shaping.oriented(x) : x; }
  [[nodiscard]] SOFTLY_DEVICE W capped(W v, W most = kInfinity<W>) const {
    return General ? op_.shaping.capped(v, most) : v;
  }

  /// The weight that label smoothing gives the class at a position.
  [[nodiscard]] SOFTLY_DEVICE W class_weight(int64_t position) const {
    return General && op_.smooths ? W(problem_.weight_of(problem_.vocab_start + position)) : 1;
  }

  template <class StateAt>
  [[nodiscard]] SOFTLY_DEVICE State merge(Team team, int count, StateAt state_at) const {
    if (greedy()) return merge_leaders<W>(team, count, state_at);
    return reduction.merge_all(team, count, state_at, op_.moments, op_.smooths);
  }

  /// After prepare(): a bad temperature or id spoils the row's state, as does a greedy row's lack of a
  /// leader.
  [[nodiscard]] SOFTLY_DEVICE State checked(State total) const {
    const bool has_all = problem_.has(kFromState) || problem_.classes == problem_.vocab_size;
    const bool lacks = held_ != counted_ || (greedy() && !total.leader().valid());
    if ((op_.moments && isnan(chain_)) || (has_all && lacks)) total.softmax.rest = kNan<W>;
    return total;
  }

  /// For a checked state. The team writes the results of the ids among its `count` classes from `first`,
  /// whose logits `fetch(position)` gives. The one that `leads` the row writes all else.
  template <class Fetch>
  SOFTLY_DEVICE void write_results(Team team, const State& total, int64_t first, int64_t count, bool leads,
                                   Fetch fetch) const {
    const bool stored = problem_.has(kFromState);
    const auto ending = [&] { return reduction.ending(total.softmax, true, kNan<W>); };
    const W zero_or_nan = total.softmax.rest;  // for a greedy row
    each_id(
        team,
        [&](int64_t item, int64_t id) {
          const bool ignored = id == problem_.ignore_index;
          const bool fetched = !ignored && !stored && position_of(id) < uint64_t(problem_.length);
          if (fetched ? position_of(id) - first >= uint64_t(count) : !leads) return;
          W u = fetched ? capped(oriented(widen(fetch(position_of(id)))), total.softmax.max) : -kInfinity<W>;
          if (stored) u = StoredState<W>(problem_, kFromState, index_)[kStatePicked + item];
          if (problem_.has(kToState)) StoredState<W>(problem_, kToState, index_)[kStatePicked + item] = u;
          const W logprob =
              greedy() ? total.leader().logprob(id) + zero_or_nan : reduction.result({u}, true, ending());
          const W result = ignored ? 0 : op_.moments ? logprob : loss_of(total, logprob, ending().factor);
          put(kResult, item, result);
          if (op_.row_losses) op_.row_losses[index_] = result;
        },
        true);
    if (!leads || team.rank() != 0) return;
    if (problem_.has(kToState))
      StoredState<W>(problem_, kToState, index_).write(total, reduction.scale(), held_, greedy());
    if (!op_.moments) return;
    put(kEntropy, 0, greedy() ? zero_or_nan : mean_gap(total) - ending().factor);
    put(kLogsumexp, 0, greedy() ? zero_or_nan : reduction.logsumexp(total.softmax, -ending().factor));
  }

  /// The same for the whole row, where it lies.
  SOFTLY_DEVICE void write_all_results(Team team, const State& total) const {
    write_results(team, total, 0, problem_.length, true,
                  [&](int64_t position) { return *element<const T>(kLogits, position); });
  }

  /// All that the row's results take, by one thread, between the readings of a split row.
  template <class Form>
  SOFTLY_DEVICE State finish(const State& total, Form /*logarithmic*/, bool /*owner*/) const {
    Row row = *this;
    row.prepare(Team{1});
    row.write_all_results(Team{1}, row.checked(total));
    return total;
  }

  /// For a checked state. If not, the gradient is 0.
  [[nodiscard]] SOFTLY_DEVICE bool live(const State& total) const {
    if (greedy() && !isnan(total.softmax.rest)) return false;
    return counted_ > 0 || of_entropy_ != 0 || of_logsumexp_ != 0;
  }

  [[nodiscard]] SOFTLY_DEVICE Coefficients<W> coefficients(const State& total) const {
    const auto [origin, share] = reduction.ending(total.softmax, false, kNan<W>);
    W of_logprobs = upstream_;
    W level = 0;
    W tilt = 0;
    W smoothing = 0;
    if (op_.moments) {
      // The entropy's gradient is -p * (log(p) + entropy), where the sum is t + the mean gap.
      tilt = -of_entropy_ * chain_;
      level = of_logsumexp_ * chain_ + tilt * mean_gap(total);
    } else {
      of_logprobs = -chain_ * (target_weight_ * op_.confidence);
      smoothing = chain_ * op_.spread;
      level = smoothing * total.mass;
      if (op_.z_loss > 0)
        level +=
            2 * chain_ * (op_.z_loss * reduction.logsumexp(total.softmax, log_one_plus(total.softmax.rest)));
    }
    return {total.softmax, origin,       (level - of_logprobs) * share, tilt * share, smoothing, of_logprobs,
            share,         level * share};
  }

  /// At a class that is none of the ids.
  template <class Tilts>
  [[nodiscard]] SOFTLY_DEVICE W gradient(const Coefficients<W>& row, Tilts tilts, W x,
                                         int64_t position) const {
    const W gap = gap_of(row, x);
    const W level = tilts ? fma(row.tilt, reduction.finite_exponent(gap), row.level) : row.level;
    return through_cap(fma(reduction.weight(gap, false), level, -row.smoothing * class_weight(position)), x);
  }

  /// Calls `body(position)` with each of the team's ids among `count` classes from `first`.
  template <class Body>
  SOFTLY_DEVICE void each_own_id(Team team, int64_t first, int64_t count, Body body) const {
    each_id(
        team,
        [&](int64_t /*item*/, int64_t id) {
          if (id != problem_.ignore_index && position_of(id) - first < uint64_t(count))
            body(int64_t(position_of(id)));
        },
        true);
  }

  /// Whether gradient_at_id() is needed.
  [[nodiscard]] SOFTLY_DEVICE bool may_be_id(int64_t position) const {
    return problem_.ids > 1 || position_of(only_id_) == uint64_t(position);
  }

  /// At any class.
  [[nodiscard]] SOFTLY_DEVICE W gradient_at_id(const Coefficients<W>& row, W x, int64_t position) const {
    W own = 0;
    each_id(Team{1}, [&](int64_t item, int64_t id) {
      if (id != problem_.ignore_index && position_of(id) == uint64_t(position))
        own += op_.moments ? share_of(item) : row.of_logprobs;
    });
    // Where one class has all of the shares, 1 - p would cancel. The others' probability does not.
    const W gap = gap_of(row, x);
    const W weight = reduction.weight(gap, false);
    const bool alone = own == row.of_logprobs;
    const W level = fma(row.tilt, reduction.finite_exponent(gap), alone ? row.other_level : row.level);
    if (alone) own *= (row.state.rest + (1 - weight)) * row.share;
    return through_cap(fma(weight, level, own) - row.smoothing * class_weight(position), x);
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE E* element(core::Operand operand, int64_t position) const {
    return static_cast<E*>(problem_.array[operand].data) + problem_.row_offset(operand, index_) +
           position * problem_.dims[0].stride[operand];
  }

  /// Gives the padding its gradient, as thread `rank` of `threads`.
  SOFTLY_DEVICE void clear_padding(int64_t rank, int64_t threads) const {
#pragma unroll 1
    for (int64_t j = problem_.length + rank; j < op_.padded_length; j += threads)
      *element<T>(kGradient, j) = T(W{0});
  }

  LossReduction<W> reduction;

 private:
  [[nodiscard]] SOFTLY_DEVICE int64_t read_id(int64_t item) const {
    return core::read_count(problem_.array[kIds], problem_.item_offset(kIds, index_, item));
  }

  /// Shares the ids among a team. A row's only one goes to every lane, unless it is wanted `once`.
  template <class Body>
  SOFTLY_DEVICE void each_id(Team team, Body body, bool once = false) const {
    const bool only = problem_.ids == 1;
#pragma unroll 1
    for (int64_t item = only && !once ? 0 : team.rank(); item < problem_.ids; item += team.size)
      body(item, only ? only_id_ : read_id(item));
  }

  /// Beyond the row for a class of another shard, or for no class.
  [[nodiscard]] SOFTLY_DEVICE uint64_t position_of(int64_t id) const {
    return uint64_t(id) - uint64_t(problem_.vocab_start);
  }

  /// What a token's log-probability gives its own logit.
  [[nodiscard]] SOFTLY_DEVICE W share_of(int64_t item) const {
    return problem_.has(kUpstream) ? W(core::read_real(problem_.array[kUpstream],
                                                       problem_.item_offset(kUpstream, index_, item))) *
                                         chain_
                                   : 0;
  }

  SOFTLY_DEVICE void put(core::Operand operand, int64_t item, W value) const {
    if (problem_.has(operand))
      static_cast<W*>(problem_.array[operand].data)[problem_.item_offset(operand, index_, item)] = value;
  }

  [[nodiscard]] SOFTLY_DEVICE W gap_of(const Coefficients<W>& row, W x) const {
    return reduction.gap(capped(oriented(x), row.state.max), row.origin);
  }
  [[nodiscard]] SOFTLY_DEVICE W through_cap(W gradient, W x) const {
    return General ? op_.shaping.through_cap(gradient, x) : gradient;
  }

  /// The mean of max - z.
  static SOFTLY_DEVICE W mean_gap(const State& total) {
    return -total.moment * reciprocal(1 + total.softmax.rest);
  }

  /// A term whose option is 0 is left out, since it may be infinite.
  [[nodiscard]] SOFTLY_DEVICE W loss_of(const State& total, W logprob, W top_logprob) const {
    W loss = -(logprob * (target_weight_ * op_.confidence));
    if (op_.smooths) loss -= fma(total.mass, top_logprob, total.gaps) * op_.spread;
    const W logsumexp = reduction.logsumexp(total.softmax, -top_logprob);
    return op_.z_loss > 0 ? fma(logsumexp * op_.z_loss, logsumexp, loss) : loss;
  }

  const Loss& op_;
  const LossProblem& problem_;
  int64_t index_;
  int64_t only_id_;
  W chain_;  // from a gradient of the results to one of the logits; NaN for a bad temperature, 0 if greedy
  W counted_ = 0;
  W held_ = 0;
  W upstream_ = 0;  // the sum of the tokens' shares
  W of_entropy_ = 0;
  W of_logsumexp_ = 0;
  W target_weight_ = 1;
};

/// Calls `body(op)` with the plainest operation that serves the call.
template <class Body>
void with_loss(const LossLaunch& call, Body body) {
  with_element_type(call.plan.classes.array[kLogits].dtype, [&](auto type) {
    const Loss<decltype(type), false> plain(call);
    const bool weighs = plain.smooths && plain.problem.weight.dtype != core::kAbsent;
    plain.shaping.changes_nothing() && !weighs ? body(plain) : body(Loss<decltype(type), true>(call));
  });
}

}  // namespace softly::cuda::losses
