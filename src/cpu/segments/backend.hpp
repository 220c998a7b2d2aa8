// Segments on the CPU.
#pragma once

#include "core/segments/problem.hpp"

namespace softly::cpu {

void run(const core::SegmentProblem& problem);
void run(const core::Grouping& grouping);

}  // namespace softly::cpu
