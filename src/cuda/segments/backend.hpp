// Segments on CUDA.
#pragma once

#include "core/segments/problem.hpp"

namespace softly::cuda {

void run(const core::SegmentProblem& problem, const softly_target& target);
void run(const core::Grouping& grouping, const softly_target& target);

size_t scratch_size(const core::SegmentProblem& problem, const softly_target& target);
size_t scratch_size(const core::Grouping& grouping, const softly_target& target);

}  // namespace softly::cuda
