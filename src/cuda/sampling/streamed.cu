// Compiles the sampler for rows that are streamed.
#include "cuda/sampling/kernel.cuh"
#include "cuda/sampling/streamed_tokens.cuh"

namespace softly::cuda {
namespace sampling {
namespace {

template <bool Lean>
__global__ void __maxnreg__(128) sample_streamed(const __grid_constant__ SampleJob job) {
  sample_row<StreamedTokens>(job, false, !Lean);
  end_after_earlier();
}

}  // namespace
}  // namespace sampling

const void* streamed_sampler(bool lean) {
  return reinterpret_cast<const void*>(lean ? sampling::sample_streamed<true>
                                            : sampling::sample_streamed<false>);
}

}  // namespace softly::cuda
