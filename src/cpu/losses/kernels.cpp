// Shares a loss's groups of rows among threads, and runs its task on each. Compiled once per instruction set.
#include "cpu/losses/census.hpp"
#include "cpu/losses/scoring.hpp"
#include "cpu/runtime/instruction_set.hpp"

namespace softly::cpu::SOFTLY_ISA {
namespace losses {
namespace {

/// Task::merge: merges each row's states from the shards of a vocabulary.
template <class W>
class Merging {
 public:
  Merging(const LossJob& job, int /*thread*/) : problem_(job.problem), group_(job) {}

  void run(int64_t index) {
    group_.open(index);
    const int64_t shard_stride = problem_.dims[0].stride[kLogits];
    merged_.read(group_, kLogits);
    for (int64_t shard = 1; shard < problem_.length; ++shard) {
      next_.read(group_, kLogits, shard * shard_stride);
      // The merge by lanes overwrites the greedy rows' states, so their leaders wait in `next_`.
      for_each_greedy(
          [&](int64_t r) { set_leader(next_, r, leader_of(merged_, r).merged(leader_of(next_, r))); });
      group_.by_lanes([&](int64_t r) {
        const Merger<W> merger(merged_.field[kStateRate].lanes(r));
        merged_.set_lanes(r, merger.merge(merged_.lanes(r), next_.lanes(r)));
      });
      for_each_greedy([&](int64_t r) { set_leader(merged_, r, leader_of(next_, r)); });
    }
    merged_.write(group_);

    // All shards but the one that holds an id have -inf for it.
    Numbers<W>& picked = merged_.field[0];
    Numbers<W>& other = next_.field[0];
    for (int64_t item = kStatePicked; item < kStatePicked + problem_.ids; ++item) {
      group_.read(kLogits, item, picked);
      for (int64_t shard = 1; shard < problem_.length; ++shard) {
        group_.read(kLogits, item, other, 0, shard * shard_stride);
        group_.by_lanes([&](int64_t r) { picked.set_lanes(r, larger(other.lanes(r), picked.lanes(r))); });
      }
      group_.write(kToState, item, picked);
    }
  }

 private:
  template <class Visit>
  SOFTLY_INLINE void for_each_greedy(Visit visit) const {
    for (int64_t r = 0; r < group_.rows(); ++r) {
      if (is_greedy(next_, r)) visit(r);
    }
  }

  States<W> merged_;
  States<W> next_;
  const LossProblem& problem_;
  Group<W> group_;
};

/// Task::rescale: multiplies a gradient that was written for an assumed upstream by actual / assumed.
template <class W, bool kAcross>
class Rescaling {
 public:
  Rescaling(const LossJob& job, int thread)
      : problem_(job.problem), group_(job), tiles_(group_, live_, thread) {
    for (W& live : live_.at) live = 1;
  }

  void run(int64_t index) {
    group_.open(index);
    group_.read(kAssumed, 0, assumed_, problem_.assumed);
    group_.read(kUpstream, 0, ratio_, problem_.upstream);
    bool differs = problem_.array[kGradient].data != problem_.array[kLogits].data;
    for (int64_t r = 0; r < group_.rows(); ++r) {
      const bool agrees = ratio_.at[r] == assumed_.at[r];
      // A gradient that was written for 0 holds nothing, which must not pass for a gradient of 0.
      of_zero_.at[r] = !agrees && assumed_.at[r] == 0 ? kNan<W> : 0;
      ratio_.at[r] = agrees ? 1 : ratio_.at[r] / assumed_.at[r] + of_zero_.at[r];
      differs |= !agrees;
    }
    if (!differs) return;
    tiles_.for_each(0, problem_.length, [&](const Tile& tile) {
      const Lines<W> work = tiles_.gather(tile, tiles_.work());
      tiles_.update(tile, [&](int64_t i, int64_t r) {
        const Vec<W> gradient = work.get(i, Whole{});
        return gradient == 0 ? Tiles<W, kAcross>::of(of_zero_, r)
                             : gradient * Tiles<W, kAcross>::of(ratio_, r);
      });
      tiles_.write(tile);
    });
  }

 private:
  Numbers<W> live_;
  Numbers<W> assumed_;
  Numbers<W> ratio_;
  Numbers<W> of_zero_;
  const LossProblem& problem_;
  Group<W> group_;
  Tiles<W, kAcross> tiles_;
};

template <class W>
void run_task(const LossJob& job) {
  if (job.problem.task == Task::merge) return share_groups<Merging<W>>(job);
  if (job.problem.task == Task::rescale) {
    return job.plan.across ? share_groups<Rescaling<W, true>>(job) : share_groups<Rescaling<W, false>>(job);
  }
  job.plan.across ? share_groups<Scoring<W, true>>(job) : share_groups<Scoring<W, false>>(job);
}

}  // namespace
}  // namespace losses

template <>
void run(const CensusJob& job) {
  job.census = losses::take_census(job.problem);
}

template <>
void run(const LossJob& job) {
  const bool wide = job.problem.array[core::loss::kLogits].dtype == Dtype::f64;
  wide ? losses::run_task<double>(job) : losses::run_task<float>(job);
}

}  // namespace softly::cpu::SOFTLY_ISA
