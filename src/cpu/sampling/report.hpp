// Writes a row's sampled token, and on request its log-probability, rank, top tokens and probabilities.
#pragma once

#include <algorithm>

#include "cpu/sampling/chances.hpp"
#include "cpu/sampling/log_probabilities.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

class Report {
 public:
  Report(Row& row, int64_t index) : row_(row), problem_(row.job().problem), index_(index) {}

  void write_invalid() const {
    problem_.put_integer(Role::tokens, index_, 0, problem_.invalid_token);
    problem_.put_real(Role::logprob, index_, 0, kNan<float>);
    problem_.put_integer(Role::rank, index_, 0, -1);
    for (int32_t i = 0; i < problem_.top_n; ++i) {
      problem_.put_integer(Role::top_tokens, index_, i, -1);
      problem_.put_real(Role::top_logprobs, index_, i, kNan<float>);
    }
    if (problem_.has(Role::probs)) fill_probs(kNan<float>);
  }

  /// May leave the row open for its raw logits.
  void write(const Draw& draw, float temperature) {
    problem_.put_integer(Role::tokens, index_, 0, draw.token);
    if (problem_.has(Role::probs)) write_probs(draw, temperature);

    const bool ranks = problem_.has(Role::rank) || problem_.top_n > 0;
    const bool has_logprobs = problem_.has(Role::logprob) || problem_.has(Role::top_logprobs);
    if (!ranks && !has_logprobs) return;
    if (problem_.logprobs == Logprobs::raw && !row_.is_raw()) {
      row_.open({index_, true, {}});
      if (ranks) row_.find_maxima();
    }

    // The top tokens, then the drawn one.
    const int32_t top_n = problem_.top_n;
    int32_t ids[SOFTLY_MAX_TOP_N + 1];
    float values[SOFTLY_MAX_TOP_N + kWidth];
    store(values + top_n, Whole{}, Floats{});
    ids[top_n] = draw.token;
    values[top_n] = *row_.read(draw.token, 1);
    if (problem_.has(Role::rank)) {
      problem_.put_integer(Role::rank, index_, 0,
                           int64_t(row_.measure(Count{}, detail::rank_key(values[top_n], draw.token))));
    }
    if (top_n > 0) find_top(ids, values);
    if (has_logprobs) convert(draw, temperature, ids, values);
    problem_.put_real(Role::logprob, index_, 0, values[top_n]);
    for (int32_t i = 0; i < top_n; ++i) {
      problem_.put_integer(Role::top_tokens, index_, i, ids[i]);
      problem_.put_real(Role::top_logprobs, index_, i, values[i]);
    }
  }

 private:
  /// Finds the first top_n tokens in rank, and their z. A raw NaN ranks as -inf.
  void find_top(int32_t* ids, float* values) const {
    const Cutoff cutoff = first_in_rank(row_, problem_.top_n);
    if (!cutoff.listed) static_cast<void>(row_.examine(Count{}, row_.from(cutoff.key)));
    Candidates& top = row_.candidates();
    const int32_t listed = top.size;
    top.size = 0;
    for (int32_t i = 0; i < listed; ++i) top.offer(top.z[i], top.ids[i], row_.from(cutoff.key));
    const auto ranks_first = [&](int32_t a, int32_t b) { return top.key(a) > top.key(b); };
    for (int32_t i = 0; i < top.size; ++i) ids[i] = i;
    std::sort(ids, ids + top.size, ranks_first);
    for (int32_t place = 0; place < top.size; ++place) {
      values[place] = top.z[ids[place]];
      ids[place] = top.ids[ids[place]];
    }
    // If too few are above -inf, the lowest ids of the others follow.
    for (int32_t id = 0, next = 0, place = top.size; place < problem_.top_n; ++id) {
      if (next < top.size && top.ids[next] == id) {
        ++next;
      } else {
        ids[place] = id;
        values[place++] = kMinusInfinity;
      }
    }
  }

  /// Turns those tokens' z into log-probabilities.
  void convert(const Draw& draw, float temperature, const int32_t* ids, float* values) const {
    const int32_t count = problem_.top_n + 1;
    const bool raw = problem_.logprobs == Logprobs::raw;
    if (!raw && draw.total == 0) {
      for (int32_t i = 0; i < count; ++i) values[i] = ids[i] == draw.token ? 0 : kMinusInfinity;
    } else {
      const RankKey least =
          problem_.logprobs == Logprobs::filtered ? draw.least_kept : LogProbabilities::kAll;
      LogProbabilities(row_, raw ? 1 : temperature, least).convert(ids, values, count);
    }
  }

  void fill_probs(float value) const {
    alignas(kCacheLine) float same[kPieceLength];
    for (float& each : same) each = value;
    for (int32_t piece = 0; piece < row_.pieces(); ++piece) put_probs(piece, same);
  }

  void write_probs(const Draw& draw, float temperature) const {
    const Chances chances(row_, draw, temperature);
    row_.on_each_part([&](const Part& part) {
      for (int32_t piece = part.first_piece(); piece < part.end_piece(); ++piece) {
        alignas(kCacheLine) float probs[kPieceLength];
        chances.of_piece(piece, probs);
        put_probs(piece, probs);
      }
    });
  }

  void put_probs(int32_t piece, float* probs) const {
    const Rect rect{.offset = 0,
                    .line = 0,
                    .column = 0,
                    .lines = 1,
                    .columns = smaller(kPieceLength, row_.length() - piece * kPieceLength),
                    .line_stride = 0,
                    .column_stride = problem_.list(Role::probs).stride};
    scatter_rect<float>({probs, 0}, rect, problem_.element<float>(Role::probs, index_, piece * kPieceLength),
                        false);
  }

  Row& row_;
  const core::SampleProblem& problem_;
  int64_t index_;
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
