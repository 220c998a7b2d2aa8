// The operations on segments, from their Python arguments to their results, which are row-major.
#pragma once

#include "array.hpp"

namespace softly::python {

/// With an `upstream` it gives the gradient, and `x` is then the operation's result unless that is logsumexp.
nb::object segment(nb::handle operation, nb::handle x, nb::handle offsets, nb::handle order,
                   nb::handle upstream);

/// The offsets and the order, in the index's type.
nb::tuple group_segments(nb::handle index, nb::handle num_segments);

}  // namespace softly::python
