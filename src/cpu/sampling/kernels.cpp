// Takes each of the sampler's rows from its logits to its token. Compiled once per instruction set.
#include "cpu/runtime/instruction_set.hpp"
#include "cpu/sampling/drafts.hpp"
#include "cpu/sampling/report.hpp"

namespace softly::cpu::SOFTLY_ISA {
namespace sampling {
namespace {

void sample_row(Row& row, int64_t index) {
  const core::RowSettings settings = settings_of(row.job().problem, index);
  const Draw drawn = draw(row, index, settings);
  Report report(row, index);
  drawn.token < 0 ? report.write_invalid() : report.write(drawn, settings.temperature);
}

/// Unless threads share each row, they take whole ones.
Workers workers_for_rows(const SampleJob& job) {
  return {job.plan.threads / job.plan.parts, job.workers.subnormals};
}

}  // namespace
}  // namespace sampling

template <>
void run(const SampleJob& job) {
  run_shares(sampling::workers_for_rows(job), job.problem.rows, [&](const Share& share) {
    sampling::Row row(job, share.thread);
    for (int64_t index = share.first; index < share.end; ++index) sampling::sample_row(row, index);
  });
}

template <>
void run(const DraftJob& job) {
  run_shares(sampling::workers_for_rows(job.target), job.problem.requests(), [&](const Share& share) {
    sampling::Verifier verifier(job, share.thread);
    for (int64_t request = share.first; request < share.end; ++request) verifier.run(request);
  });
}

}  // namespace softly::cpu::SOFTLY_ISA
