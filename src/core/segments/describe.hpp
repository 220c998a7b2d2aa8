// From the arguments of the calls on segments to their problems. Each checks all but the values inside
// arrays.
#pragma once

#include <softly/segment.h>

#include "core/arrays.hpp"
#include "core/segments/problem.hpp"

namespace softly::core {

SegmentProblem describe_segments(Operation operation, const softly_array* x, const softly_array* out,
                                 const softly_segments& segments, Arrays& arrays);
SegmentProblem describe_segment_gradient(Operation operation, const softly_gradient& gradient,
                                         const softly_segments& segments, Arrays& arrays);

/// Only for planning: it has no output.
SegmentProblem describe_segment_input(const softly_array* x, const softly_segments& segments, Arrays& arrays);

Grouping describe_grouping(const softly_array* index, const softly_array* offsets, const softly_array* order,
                           Arrays& arrays);

}  // namespace softly::core
