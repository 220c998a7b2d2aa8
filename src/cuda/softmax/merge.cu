// Compiles the merge of split rows for softmax's operations.
#include "cuda/rows/merge.cuh"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {

void launch_merges(SoftmaxLaunch& call) {
  // The general reader's merge is right for the others too.
  with_operation<Reader::general>(call.problem, [&](const auto& op) { launch_merges(op, call); });
}

}  // namespace softly::cuda
