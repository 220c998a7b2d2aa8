#include "cuda/softmax/launch.hpp"

namespace softly::cuda {

void execute(const core::RowProblem& problem, const RowPlan& plan, const Limits& limits, void* scratch,
             cudaStream_t stream) {
  check_blocks(problem.rows, problem.length, plan.groups * plan.pieces);
  Launch call{{problem, limits, stream},
              plan,
              {plan.split ? Phase::reduce : Phase::whole, int(plan.groups), int(plan.pieces), scratch,
               int(plan.pieces)}};
  const auto launch_phase = [&] {
    std::visit([&](const auto& shape) { launch(shape, call); }, plan.strategy);
  };
  launch_phase();
  if (!plan.split) return;
  launch_merges(call);
  if (!problem.reduces()) launch_phase();
}

}  // namespace softly::cuda
