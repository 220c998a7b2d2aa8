#include "cuda/softmax/launch.hpp"

namespace softly::cuda {

void execute(const core::RowProblem& problem, const RowPlan& plan, const Limits& limits, void* scratch,
             cudaStream_t stream) {
  SoftmaxLaunch call{{{problem, limits, stream}, plan, {}}, problem};
  launch_phases(
      call, plan.split ? Phase::reduce : Phase::whole, problem.reduces(), scratch,
      [&] { std::visit([&](const auto& shape) { launch(shape, call); }, plan.strategy); },
      [&] { launch_merges(call); });
}

}  // namespace softly::cuda
