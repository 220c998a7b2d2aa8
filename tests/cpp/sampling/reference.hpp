// The sampler's contract, followed step by step with a sort. It shares only the weight routine with the
// library.
#pragma once

#include "sampling/call.hpp"

namespace softly::test {

/// Log-probabilities and probabilities are in f64.
Samples reference_samples(const SampleCall& call);

}  // namespace softly::test
