// cross_entropy and token_stats as an operation for the kernels: what a row sums, and the results and the
// gradient that follow from those sums. The "ids" are the targets of cross_entropy, or the tokens of
// token_stats.
#pragma once

#include "cuda/losses/launch.hpp"
#include "cuda/losses/shaping.cuh"
#include "cuda/rows/dispatch.cuh"

namespace softly::cuda::losses {

/// A kernel's argument. Only a `General` one has a softcap, a scale that is negative or tiny, or class
/// weights in the label smoothing.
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
  const double* found_factor;  // the same in device memory, if only the device knows the divisor; or null
  W* row_losses;               // scratch memory for the sum over the batch, or null
  W confidence;                // 1 - label_smoothing
  W spread;                    // label_smoothing / vocab_size
  W z_loss;
  bool moments;  // the call is token_stats, whose entropy needs LossState::moment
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

  /// Whether the target is ignore_index, so that the logits are not to be read.
  [[nodiscard]] SOFTLY_DEVICE bool skipped() const {
    return !op_.moments && only_id_ == problem_.ignore_index;
  }

  /// Whether the temperature is 0. The row's state is then its Leader, the argmax, and has no sums.
  [[nodiscard]] SOFTLY_DEVICE bool greedy() const { return op_.moments && chain_ == 0; }

  /// Reads the ids and the upstream gradients, which the results need besides the state. A whole team calls
  /// it.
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

  /// After prepare(), makes the state NaN if the temperature is bad, an id is no class, or a greedy row has
  /// no leader.
  [[nodiscard]] SOFTLY_DEVICE State checked(State total) const {
    const bool has_all = problem_.has(kFromState) || problem_.classes == problem_.vocab_size;
    const bool lacks = held_ != counted_ || (greedy() && !total.leader().valid());
    if ((op_.moments && isnan(chain_)) || (has_all && lacks)) total.softmax.rest = kNan<W>;
    return total;
  }

  /// Writes the results from a checked state. The team writes those of the ids among its `count` classes from
  /// `first`, whose logits `fetch(position)` gives. The one team that `leads` the row writes all the others.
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

  /// The same for the whole row, with the logits from global memory.
  SOFTLY_DEVICE void write_all_results(Team team, const State& total) const {
    write_results(team, total, 0, problem_.length, true,
                  [&](int64_t position) { return *element<const T>(kLogits, position); });
  }

  /// For the merge of a split row: one thread writes all its results, and the state serves as its ending.
  template <class Form>
  SOFTLY_DEVICE State finish(const State& total, Form /*logarithmic*/, bool /*owner*/) const {
    Row row = *this;
    row.prepare(Team{1});
    row.write_all_results(Team{1}, row.checked(total));
    return total;
  }

  /// Whether a row with this checked state can have a gradient other than 0.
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
      // The entropy's gradient is -p * (log(p) + entropy), where log(p) + entropy = t + mean_gap().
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

  /// The gradient at a class that is none of the ids. A false `tilts` says that row.tilt is 0.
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

  /// The gradient at any class, with the terms of the ids that name it.
  [[nodiscard]] SOFTLY_DEVICE W gradient_at_id(const Coefficients<W>& row, W x, int64_t position) const {
    W own = 0;
    each_id(Team{1}, [&](int64_t item, int64_t id) {
      if (id != problem_.ignore_index && position_of(id) == uint64_t(position))
        own += op_.moments ? share_of(item) : row.of_logprobs;
    });
    // If all the ids are this class, its gradient has the factor 1 - p, which would cancel near p = 1. So
    // that is computed as the other classes' probability, (rest + (1 - weight)) / (1 + rest).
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

  /// Writes 0 to the gradient past the last class, as thread `rank` of `threads`.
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

  /// Deals the ids to a team's lanes: calls `body(item, id)`. A lone id goes to every lane, unless it is
  /// wanted `once`.
  template <class Body>
  SOFTLY_DEVICE void each_id(Team team, Body body, bool once = false) const {
    const bool only = problem_.ids == 1;
#pragma unroll 1
    for (int64_t item = only && !once ? 0 : team.rank(); item < problem_.ids; item += team.size)
      body(item, only ? only_id_ : read_id(item));
  }

  /// An id's position in the row. It lies beyond the row for a class of another shard, or for no class.
  [[nodiscard]] SOFTLY_DEVICE uint64_t position_of(int64_t id) const {
    return uint64_t(id) - uint64_t(problem_.vocab_start);
  }

  /// The upstream gradient of a token's log-probability, times the chain rule's factor.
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
    if (op_.smooths) loss -= fma(total.mass, top_logprob, total.gaps) * op_.spread;
    const W logsumexp = reduction.logsumexp(total.softmax, -top_logprob);
    return op_.z_loss > 0 ? fma(logsumexp * op_.z_loss, logsumexp, loss) : loss;
  }

  const Loss& op_;
  const LossProblem& problem_;
  int64_t index_;
  int64_t only_id_;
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
