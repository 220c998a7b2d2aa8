// Compiles the register columns for softmax's operations.
#include "cuda/rows/register_columns.cuh"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {

void launch(const RegisterColumns& shape, const SoftmaxLaunch& call) { launch_in_registers(shape, call); }

}  // namespace softly::cuda
