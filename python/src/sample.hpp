// One call of sample or sample_details, from its Python arguments to its results.
#pragma once

#include "array.hpp"

namespace softly::python {

/// The arguments are those of the functions in softly/_sampling.py.
nb::object sample(nb::handle logits, nb::handle out, const nb::dict& settings);

/// Gives the fields of SampleDetails, in order.
nb::tuple sample_details(nb::handle logits, nb::handle out, nb::handle top_n, nb::handle probs,
                         nb::handle logprobs, const nb::dict& settings);

}  // namespace softly::python
