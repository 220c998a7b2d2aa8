// Compiles the tiled rows for the divergences.
#include "cuda/divergences/operation.cuh"
#include "cuda/rows/tiled_rows.cuh"

namespace softly::cuda {

void launch(const TiledRows& shape, const DivergenceLaunch& call) {
  divergences::with_divergence(call, [&](const auto& op) { launch(op, shape, call); });
}

}  // namespace softly::cuda
