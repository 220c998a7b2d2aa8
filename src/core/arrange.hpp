// Turns a pass's arrays into a RowProblem, by merging their axes into outer x axis x inner.
#pragma once

#include <algorithm>

#include "core/problem.hpp"
#include "core/rows.hpp"

namespace softly::core {

/// A pass's arrays, each at the input's rank, and null where absent.
using Operands = std::array<const Layout*, kOperandCount>;

/// Fills in all of `problem`.
void arrange(RowProblem& problem, const Settings& settings, const Operands& operands, const Axes& axes);

/// Whether two dims merge into one: in every operand, a step of `slower` is a whole extent of `faster`.
template <int Operands>
bool continues(const BasicDim<Operands>& faster, const BasicDim<Operands>& slower) {
  return std::ranges::equal(faster.stride, slower.stride,
                            [&](int64_t step, int64_t next) { return step * faster.extent == next; });
}

}  // namespace softly::core
