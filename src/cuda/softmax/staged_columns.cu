// Compiles the staged columns for softmax and its gradients.
#include "cuda/rows/staged_columns.cuh"

#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {

/// A thread finds its addresses once for many elements, so here the usual reader takes any layout.
void launch(const StagedColumns& shape, const SoftmaxLaunch& call) {
  const auto launch_with = [&](const auto& op) {
    using Op = std::decay_t<decltype(op)>;
    if constexpr (tuning::stages_softmax_columns(sizeof(typename Op::Element), 1, Op::kReader, Op::kStreams))
      launch(op, shape, call);
  };
  if (call.plan.reader == Reader::plain) return with_operation<Reader::plain>(call.problem, launch_with);
  with_operation<Reader::usual, false>(call.problem, launch_with);
}

}  // namespace softly::cuda
