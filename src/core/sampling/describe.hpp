// From the arguments of a call to the sampler to a SampleProblem.
#pragma once

#include <optional>

#include "core/arrays.hpp"
#include "core/sampling/problem.hpp"

namespace softly::core {

/// Checks every argument. Returns nothing when there are no rows. It rounds numbers to f32, so the thread
/// must be in the default floating-point mode.
std::optional<SampleProblem> describe_sampling(const softly_array* logits, const softly_array* tokens,
                                               const softly_details& details, const softly_sampling& sampling,
                                               Arrays& arrays);

}  // namespace softly::core
