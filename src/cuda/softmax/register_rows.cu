// Compiles the register rows for softmax's operations.
#include "cuda/rows/register_rows.cuh"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {

void launch(const RegisterRows& shape, const SoftmaxLaunch& call) { launch_in_registers(shape, call); }

}  // namespace softly::cuda
