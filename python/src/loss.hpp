// The steps of cross_entropy and token_stats, from their Python arguments to their results.
#pragma once

#include "array.hpp"

namespace softly::python {

/// `call` is a Loss or a Stats, and `step` a Step, of softly/_loss_calls.py. Each gives the results, if they
/// are wanted, and then the state, if that is.
nb::tuple cross_entropy(nb::handle logits, nb::handle call, nb::handle step);
nb::tuple token_stats(nb::handle logits, nb::handle call, nb::handle step);

nb::object merge_loss_states(nb::handle states);
void rescale_loss_gradient(nb::handle gradient, nb::handle axis, nb::handle assumed, nb::handle actual);

}  // namespace softly::python
