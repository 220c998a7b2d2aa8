// Whether PyTorch has to see a call on a tensor. If not, the call skips its dispatcher and saves
// microseconds.
#pragma once

#include "named.hpp"

namespace softly::python {

/// The module softly._torch.private, which has looked up the private names of PyTorch.
nb::object private_names();

/// Whether a tensor is of a subclass (fake, distributed, masked) that keeps no values in its storage.
bool takes_over_dispatch(nb::handle tensor, nb::handle tensor_type);

/// Whether something may stand between a call and the memory of the tensors among its `arguments`: a
/// transform, a tracer, a dispatch mode, forward differentiation, or a tensor that has no values of its own.
bool is_intercepted(const NamedArguments& arguments);

/// The tensors among the arguments, by name.
nb::dict tensors_of(const NamedArguments& arguments);

/// A user's call is checked, and follows autocast. One that softly derives from it, such as its gradient,
/// needs neither.
enum class Origin : uint8_t { user, derived };

/// Gives the call to softly._torch.route if it is intercepted, or autograd may record it, or autocast may
/// change its result's type. Otherwise the result is invalid, and the call may run at once.
///
/// A meta tensor, or a wrapper that has outlived its transform, takes time to look for, and makes that run
/// fail as it is borrowed. So only a call that `has_failed` is sure to be searched for one.
nb::object hand_to_torch(nb::handle op, NamedArguments& arguments, Origin origin, bool has_failed);

}  // namespace softly::python
