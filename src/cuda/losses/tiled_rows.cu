// Compiles the tiled rows for the losses.
#include "cuda/losses/operation.cuh"
#include "cuda/rows/tiled_rows.cuh"

namespace softly::cuda {

void launch(const TiledRows& shape, const LossLaunch& call) {
  losses::with_loss(call, [&](const auto& op) { launch(op, shape, call); });
}

}  // namespace softly::cuda
