// Compiles the staged rows for softmax's operations.
#include "cuda/rows/staged_rows.cuh"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {

void launch(const StagedRows& shape, const SoftmaxLaunch& call) {
  const auto launch_with = [&](const auto& op) { launch(op, shape, call); };
  if (call.plan.reader == Reader::plain) return with_operation<Reader::plain>(call.problem, launch_with);
  with_operation<Reader::per_row>(call.problem, launch_with);
}

Probe probe_kernel() {
  return {reinterpret_cast<const void*>(staged_rows<Forward<float, Reader::plain>>), tuning::kMostThreads};
}

}  // namespace softly::cuda
