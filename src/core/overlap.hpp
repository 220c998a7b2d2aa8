// Whether arrays share bytes. The answer is exact, so views that interleave in one buffer are accepted.
#pragma once

#include "core/layout.hpp"

namespace softly::core {

/// Fails if two of the output's elements lie at one address.
void check_distinct_elements(const Layout& output);

/// Fails if the arrays share a byte without being exactly the same array.
void check_same_or_apart(const Layout& input, const Layout& output);

/// Fails if the arrays share a byte.
void check_apart(const Layout& input, const Layout& output);

}  // namespace softly::core
