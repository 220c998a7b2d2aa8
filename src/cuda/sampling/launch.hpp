// The sampler's kernel, as the host sees it.
#pragma once

#include "cuda/runtime/launch.hpp"
#include "cuda/sampling/plan.hpp"

namespace softly::cuda {

/// The kernel's argument is a SampleJob. The lean one writes only tokens, and takes only rows that stay in
/// shared memory, so it needs fewer registers.
const void* sample_kernel(bool lean);

}  // namespace softly::cuda
