// The demo's stopwatch, for a machine that has a GPU but no framework for it.
#pragma once

#include "array.hpp"

namespace softly::python {

/// The seconds that softmax of `host`'s last axis, and that a copy, take in device memory.
std::pair<double, double> time_on_device(const Array& host, int repeats);

}  // namespace softly::python
