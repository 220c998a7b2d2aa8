// The sampler on CUDA.
#pragma once

#include "core/sampling/problem.hpp"

namespace softly::cuda {

void sample(const core::SampleProblem& problem, const softly_target& target);

size_t sample_scratch_size(const core::SampleProblem& problem, const softly_target& target);

}  // namespace softly::cuda
