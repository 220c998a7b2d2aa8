// Whether PyTorch has to see a call on a tensor. If not, the call skips its dispatcher and saves
// microseconds.
#pragma once

#include "array.hpp"

namespace softly::python {

/// Whether a tensor is of a subclass (fake, distributed, masked) that keeps no values in its storage.
bool takes_over_dispatch(nb::handle tensor, nb::handle tensor_type);

/// Something stands between the call and the tensors' memory: a transform, a tracer, a dispatch mode, forward
/// differentiation, or a tensor that has no values of its own.
bool is_intercepted(nb::handle x, nb::handle out, const nb::tuple& logit_options);

/// torch.jit.trace or make_fx is recording the operators that run.
bool is_traced();

/// It is intercepted, or autograd must record it, or autocast may change its result's type.
bool is_watched(nb::handle x, nb::handle out, const nb::tuple& logit_options);

}  // namespace softly::python
