// From the arguments of a divergence to its problem. It checks all but the values inside arrays.
#pragma once

#include <softly/divergence.h>

#include "core/arrays.hpp"
#include "core/divergences/problem.hpp"

namespace softly::core::divergence {

constexpr double kDefaultBeta = 0.5;

DivergenceProblem describe(int32_t kind, const softly_divergence_arrays& arrays,
                           const softly_divergence_options& options, Arrays& list);

}  // namespace softly::core::divergence
