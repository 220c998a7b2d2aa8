// Whether PyTorch has to see a call on a tensor. If not, the call skips its dispatcher and saves
// microseconds.
#pragma once

#include "array.hpp"

namespace softly::python {

/// The module softly._torch.private, which has looked up the private names of PyTorch.
nb::object private_names();

/// Whether a tensor is of a subclass (fake, distributed, masked) that keeps no values in its storage.
bool takes_over_dispatch(nb::handle tensor, nb::handle tensor_type);

/// Whether something may stand between a call and the memory of the tensors among its `arguments`: a
/// transform, a tracer, a dispatch mode, forward differentiation, or a tensor that has no values of its own.
bool is_intercepted(const nb::dict& arguments);

/// The Python function that takes the call to PyTorch, if it is intercepted, or autograd must record it, or
/// autocast may change its result's type. Otherwise, and unless its first array is a tensor, it is invalid.
nb::handle torch_route_for(const nb::dict& arguments);

}  // namespace softly::python
