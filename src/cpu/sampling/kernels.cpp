// Takes each of the sampler's rows from its logits to its token. Compiled once per instruction set.
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/sampling/report.hpp"

namespace softly::cpu::SOFTLY_ISA {
namespace sampling {
namespace {

void sample_row(Row& row, int64_t index) {
  const core::SampleProblem& problem = row.job().problem;
  const core::RowSettings settings = core::row_settings(
      problem, index, [&](Role role) { return problem.real(role, index); },
      [&](Role role) { return problem.count(role, index); });
  Report report(row, index);
  if (!settings.valid || row.length() == 0) return report.write_invalid();
  row.open({index, false, settings.penalties});
  row.find_maxima();
  if (row.has_nan() || row.max() == kMinusInfinity) return report.write_invalid();
  report.write(draw(row, settings), settings.temperature);
}

}  // namespace
}  // namespace sampling

template <>
void run(const SampleJob& job) {
  const Workers workers{job.plan.threads / job.plan.parts, job.workers.subnormals};
  run_shares(workers, job.problem.rows, [&](const Share& share) {
    sampling::Row row(job, share.thread);
    for (int64_t index = share.first; index < share.end; ++index) sampling::sample_row(row, index);
  });
}

}  // namespace softly::cpu::SOFTLY_ISA
