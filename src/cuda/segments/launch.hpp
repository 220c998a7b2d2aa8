// The segments' kernels, as the host sees them.
#pragma once

#include "cuda/runtime/launch.hpp"
#include "cuda/segments/plan.hpp"

namespace softly::cuda {

void launch_segments(const core::RowProblem& pass, const SegmentPlan& plan, std::byte* scratch,
                     const Limits& limits, cudaStream_t stream);

size_t grouping_scratch_size(const core::Segments& segments);
void launch_grouping(const core::Grouping& grouping, std::byte* scratch, const Limits& limits,
                     cudaStream_t stream);

}  // namespace softly::cuda
