// The sampler: one launch from the logits to each row's token, with a cluster of blocks for a row.
#include "cuda/sampling/launch.hpp"
#include "cuda/sampling/report.cuh"

namespace softly::cuda {
namespace sampling {
namespace {

/// Each parameter may lie in an array of its own, so the lanes fetch one each, all at once.
SOFTLY_DEVICE core::RowSettings read_settings(const SampleProblem& problem, int64_t row) {
  const float real = lane() < core::kRealRoles ? problem.real(Role(lane()), row) : 0;
  const int64_t count = lane() < core::kCountRoles ? problem.count(Role(core::kRealRoles + lane()), row) : 0;
  return core::row_settings(
      problem, row, [&](Role role) { return __shfl_sync(kWholeWarp, real, int(role)); },
      [&](Role role) { return __shfl_sync(kWholeWarp, count, int(role) - core::kRealRoles); });
}

template <bool Lean>
__global__ void __maxnreg__(Lean ? 80 : 128) sample(const __grid_constant__ SampleJob job) {
  Row row(job, Lean || job.plan.holds_all());
  core::RowSettings settings;
  row.tokens.stage([&] { settings = read_settings(job.problem, row.index); });
  row.exchange.connect();
  const Extremes extremes = row.extremes(needs_bottom(job.problem, settings));

  Report report(row);
  if (!settings.valid || !(detail::logit_at(extremes.levels.high) > kMinusInfinity)) {
    report.write_invalid_token();
    if (!Lean) report.write_invalid_details();
    return;
  }
  const Draw drawn = draw(row, extremes, settings, !Lean);
  report.write_token(drawn);
  if (!Lean) report.write_details(drawn, extremes, settings);
}

}  // namespace
}  // namespace sampling

const void* sample_kernel(bool lean) {
  return reinterpret_cast<const void*>(lean ? sampling::sample<true> : sampling::sample<false>);
}

}  // namespace softly::cuda
