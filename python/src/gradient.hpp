// The gradients of the three operations, written into arrays that the caller has made.
#pragma once

#include "array.hpp"

namespace softly::python {

/// The arrays are those of softly_gradient, with None for NULL. The rest are the forward call's arguments.
void run_gradient(nb::handle operation, nb::handle axis, nb::handle empty, const nb::tuple& logit_options,
                  nb::handle x, nb::handle out, nb::handle out_gradient, nb::handle x_gradient,
                  nb::handle bias_gradient, nb::handle sink_gradient);

}  // namespace softly::python
