// Writes the sampler's outputs for a row: its token, and any probabilities, log-probabilities, rank and top
// tokens.
#pragma once

#include "cuda/sampling/draw.cuh"

namespace softly::cuda::sampling {

/// Every thread of the cluster calls its functions together.
class Report {
 public:
  SOFTLY_DEVICE explicit Report(Row& row) : row_(row), problem_(row.job.problem) {}

  SOFTLY_DEVICE void write_token(const Draw& draw) const {
    if (draw.token != 0) problem_.put_integer(Role::tokens, row_.index, 0, detail::id_in(draw.token));
  }

  SOFTLY_DEVICE void write_invalid_token() const {
    if (leads() && lane() == 0) problem_.put_integer(Role::tokens, row_.index, 0, problem_.invalid_token);
  }

  SOFTLY_DEVICE void write_invalid_details() const {
    write_probs([](float, int) { return kNan<float>; });
    if (leads()) write_tokens(-1, kNan<float>, -1, kNan<float>);
  }

  SOFTLY_DEVICE void write_details(Draw draw, Extremes extremes, const core::RowSettings& settings) {
    draw.token = row_.greatest(draw.token);
    const int token = detail::id_in(draw.token);
    write_distribution(draw, detail::logit_at(extremes.levels.high), settings.temperature);

    const bool raw = problem_.logprobs == Logprobs::raw;
    const bool ranks = problem_.has(Role::rank) || problem_.top_n > 0;
    if (!ranks && !has_logprobs(problem_)) return;
    if (raw && adjusts(problem_)) {
      const core::List& logits = problem_.list(Role::logits);
      const int64_t offset = problem_.row_offset(Role::logits, row_.index) + token * logits.stride;
      draw.token = detail::rank_key(float(core::read_real(logits, offset)), token);
      row_.tokens.restage_raw();
      extremes = row_.extremes(false);
    }
    const int64_t rank = problem_.has(Role::rank) ? int64_t(row_.measure(Count{}, draw.token).total) : 0;

    const float max_z = detail::logit_at(extremes.levels.high);
    const bool one_hot = !raw && draw.total == 0;
    const bool sums = !raw && !one_hot && has_logprobs(problem_);
    const RankKey top = problem_.top_n > 0 || sums ? top_tokens(extremes) : 0;
    const RankKey least = problem_.logprobs == Logprobs::filtered ? draw.least_kept : kLeastKey;
    const double log_total = sums ? tempered_log_total(top, least, max_z, settings.temperature) : 0;
    if (!leads()) return;

    const float raw_log_total = raw && has_logprobs(problem_)
                                    ? *problem_.element<float>(log_total_carrier(problem_), row_.index, 0)
                                    : 0;
    __syncwarp();  // no lane may overwrite the log total with a result while another still reads it
    const auto logprob = [&](RankKey key) {
      const float z = detail::logit_in(key);
      if (raw) return (z - max_z) - raw_log_total;
      if (one_hot) return key == draw.token ? 0 : kMinusInfinity;
      return key >= least ? float((double{z} - max_z) / settings.temperature - log_total) : kMinusInfinity;
    };
    write_tokens(rank, logprob(draw.token), detail::id_in(top), logprob(top));
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE bool leads() const { return row_.part == 0; }

  /// Gives thread i the i-th token's key, for the first top_n and at least two.
  SOFTLY_DEVICE RankKey top_tokens(const Extremes& extremes) {
    const TopK first = find_top_k(row_, extremes, max(2, problem_.top_n));
    row_.send_keys(first, row_.job.plan.blocks);
    const RankKey key = row_.ranked(first, row_.job.plan.blocks);
    if (!leads() || first.count >= problem_.top_n) return key;
    // Fewer than top_n tokens are above -inf, so those at -inf with the lowest ids fill the list.
    const int id = detail::id_in(key);
    uint32_t others = ~warp_sum(id < kWarp ? 1U << id : 0);
    for (int place = first.count; place < lane(); ++place) others &= others - 1;
    return key != 0 ? key : detail::rank_key(kMinusInfinity, __ffs(int(others)) - 1);
  }

  /// The logarithm of the sum of exp((z - max) / temperature) over the keys from `least` up. The row's
  /// integer weights are 0 from 28 temperatures below the maximum, which would lose a result near 0. So the
  /// other tokens are weighed against the second in rank, and the result is log1p of their share.
  SOFTLY_DEVICE double tempered_log_total(RankKey top, RankKey least, float max_z, float temperature) {
    const RankKey second = broadcast(threadIdx.x == 1, top);
    if (second < least) return 0;
    const float second_z = detail::logit_in(second);
    const detail::Weigher weigher(second_z, temperature);
    const auto rounded = [&](float z) -> uint64_t {
      return __float2ull_rn(weigher.unrounded<detail::ScalarMath>(fminf(z, second_z)));
    };
    const uint64_t others = row_.measure(rounded, least).total - detail::kFullWeight;
    return log1p(exp((double{second_z} - max_z) / temperature) * (double(others) / detail::kFullWeight));
  }

  /// Each token's share of the kept weight, which is exactly its chance of being drawn.
  SOFTLY_DEVICE void write_distribution(const Draw& draw, float max_z, float temperature) const {
    const Weight weight{{max_z, temperature}};
    const From kept(draw.least_kept);
    const float unit = detail::chance_of_one(draw.total);
    write_probs([&](float z, int id) {
      return !kept.has(z, id) ? 0 : draw.total == 0 ? 1 : float(weight(z)) * unit;
    });
  }

  template <class Probability>
  SOFTLY_DEVICE void write_probs(Probability probability) const {
    if (!problem_.has(Role::probs)) return;
    float* const start = problem_.element<float>(Role::probs, row_.index, 0);
    const int64_t stride = problem_.list(Role::probs).stride;
    row_.tokens.each_tile(row_.part, [&](const Tile& tile) {
#pragma unroll 4
      for (int j = lane(); j < tile.count; j += kWarp)
        start[(tile.first + j) * stride] = probability(tile.z[j], tile.first + j);
    });
  }

  /// The leading warp calls it, with the i-th top token in lane i.
  SOFTLY_DEVICE void write_tokens(int64_t rank, float logprob, int top_token, float top_logprob) const {
    if (lane() == 0) {
      problem_.put_integer(Role::rank, row_.index, 0, rank);
      problem_.put_real(Role::logprob, row_.index, 0, logprob);
    }
    if (lane() >= problem_.top_n) return;
    problem_.put_integer(Role::top_tokens, row_.index, lane(), top_token);
    problem_.put_real(Role::top_logprobs, row_.index, lane(), top_logprob);
  }

  Row& row_;
  const SampleProblem& problem_;
};

}  // namespace softly::cuda::sampling
