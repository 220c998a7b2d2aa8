// The sampler's kernels, as the host sees them.
#pragma once

#include "cuda/runtime/launch.hpp"
#include "cuda/sampling/plan.hpp"

namespace softly::cuda {

/// Their argument is a SampleJob. A lean one writes no details, and stages only rows that stay in shared
/// memory, so it has less code and needs fewer registers.
const void* staged_sampler(bool lean);
const void* streamed_sampler(bool lean);

/// Its argument is a VerdictJob.
const void* verdict_kernel();

}  // namespace softly::cuda
