// From the caller's arguments to a RowProblem.
#pragma once

#include <optional>
#include <vector>

#include "core/layout.hpp"
#include "core/problem.hpp"

namespace softly::core {

/// A call that only plans never touches the elements, so their addresses may be null or overlap.
enum class Purpose : uint8_t { run, plan };

/// Checks every argument. Returns nothing when the result has no elements.
std::optional<RowProblem> describe(Operation operation, const softly_array* x, const softly_array* out,
                                   const softly_options& options, Purpose purpose);

/// The passes of a gradient, in order.
struct GradientPasses {
  std::vector<RowProblem> passes;
  size_t temporary_bytes = 0;
  size_t main = 0;  // the pass that writes x_gradient, if that has elements
};

GradientPasses describe_gradient(Operation operation, const softly_gradient& arrays,
                                 const softly_options& options, Purpose purpose);

/// Fails unless an operation on `x` may give `out` its type.
void check_output_type(const Layout& x, const Layout& out);

void check_same_type(const Layout& array, const Layout& like);

}  // namespace softly::core
