// Compiles the register columns for the divergences.
#include "cuda/divergences/operation.cuh"
#include "cuda/rows/register_columns.cuh"

namespace softly::cuda {

void launch(const RegisterColumns& shape, const DivergenceLaunch& call) {
  divergences::with_divergence(call, [&](const auto& op) { launch(op, shape, call); });
}

}  // namespace softly::cuda
