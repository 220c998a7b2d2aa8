// Verifies one request's draft tokens, position by position, up to the first that it rejects.
#pragma once

#include "core/sampling/drafts.hpp"
#include "cpu/sampling/chances.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// What the target's chances have beyond the draft's, in shares. Without a draft, that is all of them.
class Excess {
 public:
  Excess(const Chances& target, const Chances* draft) : target_(target), draft_(draft) {}

  [[nodiscard]] uint64_t of_token(int32_t token) const {
    alignas(kCacheLine) float shares[kPieceLength];
    of_piece(token / kPieceLength, shares);
    return uint64_t(shares[token % kPieceLength]);
  }

  /// Draws in the order of ids, or gives -1 if there is no excess. It overwrites the row's sums.
  [[nodiscard]] int32_t draw(const Row& row, uint64_t random_bits) const {
    alignas(kCacheLine) float shares[kPieceLength];
    uint64_t total = 0;
    for (int32_t piece = 0; piece < row.pieces(); ++piece)
      total += row.sums()[piece] = target_.skips(piece) ? 0 : of_piece(piece, shares);
    if (total == 0) return -1;
    uint64_t point = detail::point_from_bits(random_bits, total);
    int32_t piece = 0;
    for (; row.sums()[piece] <= point; ++piece) point -= row.sums()[piece];
    of_piece(piece, shares);
    int32_t i = 0;
    for (; uint64_t(shares[i]) <= point; ++i) point -= uint64_t(shares[i]);
    return piece * kPieceLength + i;
  }

 private:
  /// The shares are yet to be rounded down. It gives their sum after that.
  uint64_t of_piece(int32_t piece, float* shares) const {
    alignas(kCacheLine) float drafted[kPieceLength];
    target_.of_piece(piece, shares);
    if (draft_) draft_->of_piece(piece, drafted);
    WeightSum sum;
    for (int i = 0; i < kPieceLength; i += kWidth) {
      const Floats excess = load(shares + i, Whole{}) - (draft_ ? load(drafted + i, Whole{}) : Floats{});
      const Floats some = larger(excess, Floats{}) * core::kWholeShare;
      store(shares + i, Whole{}, some);
      sum.add(some);
    }
    return sum.total();
  }

  const Chances& target_;
  const Chances* draft_;
};

class Verifier {
 public:
  Verifier(const DraftJob& job, int thread)
      : problem_(job.problem), target_(job.target, thread), draft_(job.draft, thread) {}

  void run(int64_t request) {
    const core::SampleProblem& target = problem_.target;
    const int64_t first_row = request * target.positions;
    int64_t count = 0;
    for (bool goes_on = true; goes_on; ++count) {
      const Verdict verdict = verify(first_row + count, first_row - request + count);
      target.put_integer(Role::tokens, first_row + count, 0,
                         verdict.token < 0 ? target.invalid_token : verdict.token);
      goes_on = verdict.is_accepted;
    }
    for (int64_t j = count; j < target.positions; ++j) target.put_integer(Role::tokens, first_row + j, 0, -1);
    target.put_integer(Role::count, first_row, 0, count);
  }

 private:
  struct Verdict {
    int32_t token;  // negative if the position is invalid
    bool is_accepted;
  };

  Verdict verify(int64_t row, int64_t draft_row) {
    const core::SampleProblem& problem = problem_.target;
    const int64_t drafted = problem.drafted(row);
    if (drafted >= problem.length) return {-1, false};
    const core::RowSettings settings = settings_of(problem, row);
    const Draw drawn = draw(target_, row, settings);
    if (drawn.token < 0 || drafted < 0) return {drawn.token, false};
    if (!problem_.has_draft_logits) return {drawn.token, drawn.token == drafted};

    const Draw of_draft = draw(draft_, draft_row, settings);
    if (of_draft.token < 0) return {-1, false};
    const auto bits = [&](core::Stream stream) { return core::random_bits(problem, row, stream); };
    const Chances p(target_, drawn, settings.temperature);
    const Chances q(draft_, of_draft, settings.temperature);
    const auto token = int32_t(drafted);
    const Excess all_of_p(p, nullptr);
    if (core::accepts(all_of_p.of_token(token), Excess(q, nullptr).of_token(token),
                      bits(core::Stream::acceptance)))
      return {token, true};
    const int32_t other = Excess(p, &q).draw(target_, bits(core::Stream::second_draw));
    return {other >= 0 ? other : all_of_p.draw(target_, bits(core::Stream::second_draw)), false};
  }

  const core::DraftProblem& problem_;
  Row target_;
  Row draft_;
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
