// The segments' kernels, as the host sees them.
#pragma once

#include "cuda/runtime/launch.hpp"
#include "cuda/segments/plan.hpp"

namespace softly::cuda {

/// `scratch` has plan.scratch_bytes, and then sorting_scratch_size().
void launch_segments(const core::RowProblem& pass, SegmentPlan plan, std::byte* scratch, const Limits& limits,
                     cudaStream_t stream);

size_t grouping_scratch_size(const core::Segments& segments);
void launch_grouping(const core::Grouping& grouping, std::byte* scratch, const Limits& limits,
                     cudaStream_t stream);

/// Groups the items of a plan that has only an index, and gives it offsets that lie in `scratch`. It gets an
/// order too, unless it sorts values: then `pass` becomes one that finds the same endings in a sorted copy.
size_t sorting_scratch_size(const core::Segments& segments);
void launch_sorting(core::RowProblem& pass, SegmentPlan& plan, std::byte* scratch, const Limits& limits,
                    cudaStream_t stream);

}  // namespace softly::cuda
