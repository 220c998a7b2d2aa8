// Compiles the sampler for rows that are staged.
#include "cuda/sampling/kernel.cuh"
#include "cuda/sampling/staged_tokens.cuh"

namespace softly::cuda {
namespace sampling {
namespace {

template <bool Lean>
__global__ void __maxnreg__(Lean ? 80 : 128) sample_staged(const __grid_constant__ SampleJob job) {
  sample_row<StagedTokens>(job, Lean || job.plan.holds_all(), !Lean && job.has_details);
  end_after_earlier();
}

}  // namespace
}  // namespace sampling

const void* staged_sampler(bool lean) {
  return reinterpret_cast<const void*>(lean ? sampling::sample_staged<true> : sampling::sample_staged<false>);
}

}  // namespace softly::cuda
