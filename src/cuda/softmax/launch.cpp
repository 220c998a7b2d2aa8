#include "cuda/softmax/launch.hpp"

namespace softly::cuda {

void execute(const core::RowProblem& problem, const RowPlan& plan, const Limits& limits, void* scratch,
             cudaStream_t stream) {
  SoftmaxLaunch call{{{problem, limits, stream}, plan, {}}, problem};
  launch_plan(call, false, problem.reduces(), scratch);
}

}  // namespace softly::cuda
