// Writes the sampler's outputs for a row: its token, and any probabilities, log-probabilities, rank and top
// tokens. For a draft's verification it leaves a summary instead.
#pragma once

#include "cuda/sampling/draw.cuh"

namespace softly::cuda::sampling {

/// Weights rounded to the nearest, of which none exceeds that of `max`.
struct RoundedWeight : Weight {
  float max;

  SOFTLY_DEVICE uint64_t operator()(float z) const {
    return __float2ull_rn(weigher.unrounded<detail::ScalarMath>(fminf(z, max)));
  }
};

/// What stands for a deferred row's token until the second launch draws it.
SOFTLY_DEVICE int deferred_token(const SampleProblem& problem) {
  return problem.invalid_token == -2 ? -3 : -2;
}

SOFTLY_DEVICE bool is_deferred(const SampleJob& job, int64_t row) {
  if (job.summaries) return job.summaries[row].max == kMinusInfinity;
  const int64_t token =
      core::read_count(job.problem.list(Role::tokens), job.problem.row_offset(Role::tokens, row));
  return token == deferred_token(job.problem);
}

/// Every thread of the cluster calls its functions together.
template <class Tokens>
class Report {
 public:
  SOFTLY_DEVICE explicit Report(Row<Tokens>& row) : row_(row), problem_(row.job.problem) {}

  SOFTLY_DEVICE void write_drafted(int id) const {
    row_.tokens.visit(id, [&](float z) { summary().drafted = z; });
  }

  SOFTLY_DEVICE void write_token(const Draw& draw, const Extremes& extremes,
                                 const core::RowSettings& settings) const {
    if (!row_.job.summaries) {
      if (draw.token != 0) problem_.put_integer(Role::tokens, row_.index, 0, detail::id_in(draw.token));
      return;
    }
    if (draw.token != 0) summary().token = detail::id_in(draw.token);
    if (!leads()) return;
    summary().least_kept = draw.least_kept;
    summary().total = draw.total;
    summary().max = extremes.max();
    summary().temperature = settings.temperature;
  }

  SOFTLY_DEVICE void write_deferred() const { write_mark(deferred_token(problem_), kMinusInfinity); }
  SOFTLY_DEVICE void write_invalid_token() const { write_mark(problem_.invalid_token, kNan<float>); }

  SOFTLY_DEVICE void write_invalid_details() const {
    write_probs([](float, int) { return kNan<float>; });
    if (row_.block != 0) return;
    overlap::await_earlier();  // the log total must not land after a result
    write_drawn(-1, kNan<float>);
    for (int i = ThisBlock::rank(); i < problem_.top_n; i += ThisBlock::size()) write_top(i, -1, kNan<float>);
  }

  SOFTLY_DEVICE void write_details(Draw draw, Extremes extremes, const core::RowSettings& settings) {
    draw.token = row_.greatest(draw.token);
    const int token = detail::id_in(draw.token);
    write_probs(Chances(extremes.max(), settings.temperature, draw.least_kept, draw.total));

    const bool raw = problem_.logprobs == Logprobs::raw;
    const bool ranks = problem_.has(Role::rank) || problem_.top_n > 0;
    if (!ranks && !has_logprobs(problem_)) return;
    Candidates top = draw.candidates;
    if (raw && adjusts(problem_)) {
      const core::List logits = problem_.table(Role::logits, row_.index);
      draw.token = detail::rank_key(float(core::read_real(logits, token * logits.stride)), token);
      row_.tokens.reopen_raw();
      extremes = row_.extremes({});
      top = {};
    }
    const int64_t rank = !problem_.has(Role::rank) ? 0
                         : top.count > 0           ? __syncthreads_count(top.key >= draw.token)
                                                   : int64_t(row_.measure(Count{}, draw.token).total);

    const bool one_hot = !raw && draw.total == 0;
    const bool sums = !raw && !one_hot && has_logprobs(problem_);
    const int wanted = max(problem_.top_n, sums ? 2 : 0);
    if (top.count < wanted) top = first_in_rank(extremes, wanted, sums ? row_.job.plan.blocks : 1);
    const RankKey least = problem_.logprobs == Logprobs::filtered ? draw.least_kept : kLeastKey;
    const double log_total =
        sums ? tempered_log_total(top.key, least, extremes.max(), settings.temperature) : 0;
    if (row_.block != 0) return;

    const float raw_log_total = raw && has_logprobs(problem_) ? take_log_total() : 0;
    const auto logprob = [&](RankKey key) {
      const float z = detail::logit_in(key);
      if (raw) return (z - extremes.max()) - raw_log_total;
      if (one_hot) return key == draw.token ? 0 : kMinusInfinity;
      return key >= least ? float((double{z} - extremes.max()) / settings.temperature - log_total)
                          : kMinusInfinity;
    };
    write_drawn(rank, logprob(draw.token));
#pragma unroll 1
    for (int i = ThisBlock::rank(); i < min(top.count, problem_.top_n); i += ThisBlock::size()) {
      const RankKey key = i < ThisBlock::size() ? top.key : row_.sorted()[i];
      write_top(i, detail::id_in(key), logprob(key));
    }
    if (top.count < problem_.top_n)
      fill_top(top.count, raw ? logprob(detail::rank_key(kMinusInfinity, 0)) : kMinusInfinity);
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE bool leads() const { return row_.part == 0 && lane() == 0; }
  [[nodiscard]] SOFTLY_DEVICE RowSummary& summary() const { return row_.job.summaries[row_.index]; }

  SOFTLY_DEVICE void write_mark(int64_t token, float max) const {
    if (!leads()) return;
    if (row_.job.summaries) {
      summary().max = max;
    } else {
      problem_.put_integer(Role::tokens, row_.index, 0, token);
    }
  }

  /// At least `count`, unless fewer are above -inf. Only the first `blocks` get them, in sorted() too.
  SOFTLY_DEVICE Candidates first_in_rank(const Extremes& extremes, int count, int blocks) {
    const TopK first = find_top_k(row_, extremes, count, row_.job.plan.most_keys);
    row_.send_keys(first, blocks);
    return {row_.block < blocks ? row_.ranked(first, blocks) : 0, first.count};
  }

  /// Only `listed` tokens are above -inf, so the others with the lowest ids fill the list.
  SOFTLY_DEVICE void fill_top(int listed, float logprob) const {
#pragma unroll 1
    for (int id = ThisBlock::rank(); id < problem_.top_n; id += ThisBlock::size()) {
      int place = listed + id;
#pragma unroll 1
      for (int i = 0; i < listed; ++i) {
        const int other = detail::id_in(row_.sorted()[i]);
        place += other == id ? SOFTLY_MAX_TOKENS : other < id ? -1 : 0;
      }
      if (place < problem_.top_n) write_top(place, id, logprob);
    }
  }

  [[nodiscard]] SOFTLY_DEVICE float take_log_total() const {
    overlap::await_earlier();
    const float total = *problem_.element<float>(log_total_carrier(problem_), row_.index, 0);
    __syncthreads();  // no thread may overwrite the log total with a result while another still reads it
    return total;
  }

  /// The logarithm of the sum of exp((z - max) / temperature) over the keys from `least` up. The row's
  /// integer weights are 0 from 28 temperatures below the maximum, which would lose a result near 0. So the
  /// other tokens are weighed against the second in rank, and the result is log1p of their share.
  SOFTLY_DEVICE double tempered_log_total(RankKey top, RankKey least, float max_z, float temperature) {
    const RankKey second = broadcast(threadIdx.x == 1, top);
    if (second < least) return 0;
    const float second_z = detail::logit_in(second);
    const uint64_t others =
        row_.measure(RoundedWeight{{second_z, temperature}, second_z}, least).total - detail::kFullWeight;
    return log1p(exp((double{second_z} - max_z) / temperature) * (double(others) / detail::kFullWeight));
  }

  /// A call that has them is staged, so that the stores are coalesced.
  template <class Probability>
  SOFTLY_DEVICE void write_probs([[maybe_unused]] Probability probability) const {
    if constexpr (!Tokens::kStreams) {
      if (!problem_.has(Role::probs)) return;
      float* const start = problem_.element<float>(Role::probs, row_.index, 0);
      const int64_t stride = problem_.list(Role::probs).stride;
      row_.tokens.each_tile(row_.part, [&](const auto& tile) {
#pragma unroll 4
        for (int j = lane(); j < tile.count; j += kWarp)
          start[(tile.first + j) * stride] = probability(tile.z[j], tile.first + j);
      });
    }
  }

  SOFTLY_DEVICE void write_drawn(int64_t rank, float logprob) const {
    if (!leads()) return;
    problem_.put_integer(Role::rank, row_.index, 0, rank);
    problem_.put_real(Role::logprob, row_.index, 0, logprob);
  }

  SOFTLY_DEVICE void write_top(int place, int token, float logprob) const {
    problem_.put_integer(Role::top_tokens, row_.index, place, token);
    problem_.put_real(Role::top_logprobs, row_.index, place, logprob);
  }

  Row<Tokens>& row_;
  const core::SampleProblem& problem_;
};

}  // namespace softly::cuda::sampling
