// The CPU back end's cross-entropy and token statistics.
#pragma once

#include "core/losses/problem.hpp"

namespace softly::cpu {

/// Checks the ids before it writes anything.
void run_loss(const core::loss::LossProblem& problem);

}  // namespace softly::cpu
