// The last launch of verify_draft. From the summaries that the sampler has left of every row, a cluster finds
// its request's first rejected draft. Rejection sampling then reads that position's two rows again.
#include "cuda/sampling/launch.hpp"
#include "cuda/sampling/row.cuh"
#include "cuda/sampling/staged_tokens.cuh"

namespace softly::cuda {
namespace sampling {
namespace {

SOFTLY_DEVICE Chances chances_of(const RowSummary& row) {
  return {row.max, row.temperature, row.least_kept, row.total};
}

/// The measure of a probability.
struct Shares {
  static SOFTLY_DEVICE float floor() { return 0; }
  SOFTLY_DEVICE uint64_t operator()(float chance) const { return __float2ull_rz(chance * core::kWholeShare); }
};

/// A row whose values are what the target's chances have beyond the draft's.
class Excess : public TiledTokens<Excess> {
 public:
  struct Tiles : Tile {
    Tile draft;
    const Excess& excess;

    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the passes are templates over the tile
    [[nodiscard]] SOFTLY_DEVICE Quad quad(int j) const {
      const Quad z = Tile::quad(j);
      return generate<4>([&](int i) {
        // The two rows may be aligned differently. Where the index is clamped, the target has padding.
        const float q = excess.q_(draft.z[min(max(j + i, 0), count - 1)], first + j + i);
        return excess.p_(z[i], first + j + i) - (excess.subtracts ? q : 0);
      });
    }
  };

  SOFTLY_DEVICE Excess(const VerdictJob& job, int64_t row, int64_t draft_row, int part)
      : TiledTokens(job.target.plan, part, job.target.plan.holds_all()),
        target_(job.target, row, part, holds_all_),
        draft_(job.draft, draft_row, part, holds_all_),
        p_(chances_of(job.target.summaries[row])),
        q_(chances_of(job.draft.summaries[draft_row])) {}

  SOFTLY_DEVICE void open() {
    target_.open([&] { draft_.open([] {}); });
  }

  [[nodiscard]] SOFTLY_DEVICE Tiles tile(int part, int offset) const {
    return {target_.tile(part, offset), draft_.tile(part, offset), *this};
  }

  bool subtracts = true;

 private:
  StagedTokens target_;
  StagedTokens draft_;
  Chances p_;
  Chances q_;
};

enum class Verdict : uint8_t { accepted, own_token, drawn_again, invalid };

SOFTLY_DEVICE Verdict judge(const VerdictJob& job, int64_t row, int64_t draft_row) {
  const SampleProblem& problem = job.target.problem;
  const int64_t drafted = problem.drafted(row);
  const RowSummary p = job.target.summaries[row];
  if (drafted >= problem.length || isnan(p.max)) return Verdict::invalid;
  if (drafted < 0) return Verdict::own_token;
  if (!job.target.compares) return p.token == drafted ? Verdict::accepted : Verdict::own_token;
  const RowSummary q = job.draft.summaries[draft_row];
  if (isnan(q.max)) return Verdict::invalid;
  const auto share = [&](const RowSummary& model) {
    return Shares{}(chances_of(model)(model.drafted, int(drafted)));
  };
  return core::accepts(share(p), share(q), core::random_bits(problem, row, core::Stream::acceptance))
             ? Verdict::accepted
             : Verdict::drawn_again;
}

SOFTLY_DEVICE void draw_again(const VerdictJob& job, const Place& place, int64_t index, int64_t draft_index) {
  Row<Excess> row(job.target, place, Excess(job, index, draft_index, place.part));
  row.tokens.open();
  row.exchange.connect();
#pragma unroll 1
  for (;; row.tokens.subtracts = false) {  // if nothing is left of p - q, the draw is from p
    const Interval parts = row.measure(Shares{}, kLeastKey);
    if (parts.total == 0 && row.tokens.subtracts) continue;
    const uint64_t bits = core::random_bits(job.target.problem, index, core::Stream::second_draw);
    const RankKey token = row.locate(Shares{}, kLeastKey, parts, detail::point_from_bits(bits, parts.total));
    if (token != 0) job.target.problem.put_integer(Role::tokens, index, 0, detail::id_in(token));
    return;
  }
}

__global__ void __maxnreg__(80) give_verdicts(const __grid_constant__ VerdictJob job) {
  const SampleProblem& problem = job.target.problem;
  const Place place(job.target.plan);
  const int64_t first_row = place.index * problem.positions;
  overlap::await_earlier();

  // Every warp finds the first position that is not accepted. The last has no draft, so there is one.
  int64_t end = 0;
  Verdict verdict = Verdict::accepted;
#pragma unroll 1
  while (verdict == Verdict::accepted) {
    const int64_t row = first_row + end + lane();
    const Verdict own =
        end + lane() < problem.positions ? judge(job, row, row - place.index) : Verdict::invalid;
    const int accepted = __clz(int(__brev(__ballot_sync(kWholeWarp, own != Verdict::accepted))));
    verdict = Verdict(__shfl_sync(kWholeWarp, int(own), min(accepted, kWarp - 1)));
    end += accepted;
  }

  const int64_t last_row = first_row + end;
  if (place.part == 0) {
    if (lane() == 0) problem.put_integer(Role::count, first_row, 0, end + 1);
    for (int64_t row = first_row + lane(); row < first_row + problem.positions; row += kWarp) {
      if (row == last_row && verdict == Verdict::drawn_again) continue;
      const int64_t token = row < last_row                ? problem.drafted(row)
                            : row > last_row              ? -1
                            : verdict == Verdict::invalid ? problem.invalid_token
                                                          : job.target.summaries[row].token;
      problem.put_integer(Role::tokens, row, 0, token);
    }
  }
  if (verdict == Verdict::drawn_again) draw_again(job, place, last_row, last_row - place.index);
}

}  // namespace
}  // namespace sampling

const void* verdict_kernel() { return reinterpret_cast<const void*>(sampling::give_verdicts); }

}  // namespace softly::cuda
