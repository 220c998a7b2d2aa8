// The CPU back end's sampler.
#pragma once

#include "core/sampling/problem.hpp"

namespace softly::cpu {

/// The calling thread must be in a FloatMode that keeps subnormal numbers.
void sample(const core::SampleProblem& problem);

}  // namespace softly::cpu
