// From the caller's arguments to the passes of softmax, log_softmax, logsumexp or one of their gradients.
#pragma once

#include <optional>

#include "core/arrays.hpp"
#include "core/softmax/problem.hpp"
#include "core/softmax/slabs.hpp"

namespace softly::core {

/// Checks every argument. Returns nothing when the result has no elements.
std::optional<RowProblem> describe(Operation operation, const softly_array* x, const softly_array* out,
                                   const softly_options& options, Arrays& arrays);

/// The passes of a gradient, in order. They lie inside it, so that a call needs no allocation.
struct GradientPasses {
  /// Two for each slab and for a short one after them, a sum of their sums, x's, and two for the sink.
  static constexpr size_t kMost = 2 * (kMostSlabs + 1) + 4;

  GradientPasses() {}  // NOLINT(modernize-use-equals-default): setting them all would slow a small call

  [[nodiscard]] std::span<RowProblem> passes() { return std::span(room).first(count); }

  union {
    std::array<RowProblem, kMost> room;
  };
  size_t count = 0;
  size_t temporary_bytes = 0;
  size_t main = 0;  // the pass that writes x_gradient, if that has elements
};

GradientPasses describe_gradient(Operation operation, const softly_gradient& gradient,
                                 const softly_options& options, Arrays& arrays);

// Each problem points to the passes that it is given. There is none if there is nothing to compute.

inline std::optional<SoftmaxProblem> problem_in(std::optional<RowProblem>& pass) {
  return pass ? std::optional(SoftmaxProblem{{&*pass, 1}}) : std::nullopt;
}

inline std::optional<SoftmaxProblem> problem_in(GradientPasses& made) {
  if (made.count == 0) return std::nullopt;
  return SoftmaxProblem{made.passes(), made.main, made.temporary_bytes};
}

/// Fails unless an operation on `x` may give `out` its type.
void check_output_type(const Layout& x, const Layout& out);

}  // namespace softly::core
