// Merges the axes of a pass's arrays into outer x axis x inner.
#pragma once

#include "core/problem.hpp"
#include "core/rows.hpp"

namespace softly::core {

/// A pass's arrays, each at the input's rank, and null where absent.
using Operands = std::array<const Layout*, kOperandCount>;

/// Fills in all of `problem`.
void arrange(Problem& problem, const Settings& settings, const Operands& operands, const Axes& axes);

}  // namespace softly::core
