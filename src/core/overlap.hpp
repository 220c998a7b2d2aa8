// Whether arrays share bytes. The answer is exact, so views that interleave in one buffer are accepted.
#pragma once

#include "core/layout.hpp"

namespace softly::core {

/// Fails if two of the output's elements lie at one address.
void check_distinct_elements(const Layout& output);

/// Fails if the arrays share a byte, unless they `may_be_same` and are exactly the same array.
void check_apart(const Layout& input, const Layout& output, bool may_be_same);

}  // namespace softly::core
