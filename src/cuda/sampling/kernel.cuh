// The sampler: one launch from the logits to each row's token, with a cluster of blocks for a row.
#pragma once

#include "cuda/sampling/launch.hpp"
#include "cuda/sampling/report.cuh"

namespace softly::cuda::sampling {

/// Each parameter may lie in an array of its own, so the lanes fetch one each, all at once.
SOFTLY_DEVICE core::RowSettings read_settings(const SampleProblem& problem, int64_t row) {
  const float real = lane() < core::kRealRoles ? problem.real(Role(lane()), row) : 0;
  const int64_t count = lane() < core::kCountRoles ? problem.count(Role(core::kRealRoles + lane()), row) : 0;
  return core::row_settings(
      problem, row, [&](Role role) { return __shfl_sync(kWholeWarp, real, int(role)); },
      [&](Role role) { return __shfl_sync(kWholeWarp, count, int(role) - core::kRealRoles); });
}

/// `details` may be a compile-time false, which leaves their code out.
template <class Tokens>
SOFTLY_DEVICE void sample_row(const SampleJob& job, bool holds_all, bool details) {
  if (job.summaries || (Tokens::kStreams && job.plan.streamed.defers)) overlap::admit_later();
  const Place place(job.plan);
  if (!Tokens::kStreams && job.takes_deferred) {
    overlap::await_earlier();
    if (!is_deferred(job, place.index)) return;
  }
  Row<Tokens> row(job, place, Tokens(job, place.index, place.part, holds_all));
  core::RowSettings settings;
  int64_t drafted = -1;
  row.tokens.open([&] {
    settings = read_settings(job.problem, row.index);
    if (job.compares) drafted = job.problem.drafted(row.index);
  });
  row.exchange.connect();
  const Needs needs{details, drafted >= 0};
  const Questions questions = questions_for(job.problem, settings, needs);
  Report<Tokens> report(row);
  if constexpr (Tokens::kStreams) {
    if (__builtin_expect(job.plan.streamed.defers && will_defer(row, settings, questions), 0))
      return report.write_deferred();
  }
  const Extremes extremes = row.extremes(questions);

  if (__builtin_expect(!settings.valid || !(extremes.max() > kMinusInfinity), 0)) {
    report.write_invalid_token();
    if (details) report.write_invalid_details();
  } else {
    if (__builtin_expect(drafted >= 0 && drafted < job.problem.length, 0)) report.write_drafted(int(drafted));
    const Draw drawn = draw(row, extremes, settings, needs);
    if (Tokens::kStreams && drawn.least_kept == kDeferred) {
      report.write_deferred();
    } else {
      report.write_token(drawn, extremes, settings);
      if (details) report.write_details(drawn, extremes, settings);
    }
  }
}

/// One block at least waits for an earlier kernel that this one overlaps.
SOFTLY_DEVICE void end_after_earlier() {
  if (blockIdx.x == 0) overlap::await_earlier();
}

}  // namespace softly::cuda::sampling
