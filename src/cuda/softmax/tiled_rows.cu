// Compiles the tiled rows for softmax's operations.
#include "cuda/rows/tiled_rows.cuh"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {

void launch(const TiledRows& shape, const SoftmaxLaunch& call) { launch_in_registers(shape, call); }

}  // namespace softly::cuda
