// From the caller's arguments to a Problem.
#pragma once

#include <optional>

#include "core/problem.hpp"

namespace softly::core {

/// A call that only plans never touches the elements, so their addresses may be null or overlap.
enum class Purpose : uint8_t { run, plan };

/// Checks every argument. Returns nothing when the result has no elements.
std::optional<Problem> describe(Operation operation, const softly_array* x, const softly_array* out,
                                const softly_options& options, Purpose purpose);

}  // namespace softly::core
