"""What the package knows of array frameworks without importing any."""

import sys
from typing import Any

import numpy as np

# An array of any framework, for which no static type is true.
Array = Any
Axis = int | tuple[int, ...] | None


# Of these frameworks' arrays, only PyTorch's have it. Asking sys.modules instead would make torch.compile
# walk through all of that, while imports change it.
TENSOR_ATTRIBUTE = "is_leaf"


def array_beside(other: Array, values: Any, are_real: bool) -> Array:
    """A list or an array as an array of `other`'s framework and device. Reals become float32."""
    if hasattr(other, TENSOR_ATTRIBUTE):
        import torch

        return torch.as_tensor(values, dtype=torch.float32 if are_real else None, device=other.device)
    dtype = np.float32 if are_real else None
    if type(other).__module__.startswith("cupy"):
        with other.device:
            return sys.modules["cupy"].asarray(values, dtype)
    if hasattr(other, "sharding"):
        return other.__array_namespace__().asarray(values, dtype, device=other.device)
    return np.asarray(values, dtype)


def holds_integers(array: Array) -> bool:
    if hasattr(array, TENSOR_ATTRIBUTE):
        import torch

        return not (array.is_floating_point() or array.is_complex() or array.dtype == torch.bool)
    return getattr(getattr(array, "dtype", None), "kind", None) in ("i", "u")


def __getattr__(name: str) -> Any:
    """Gives `is_dynamo_compiling` to a caller that has met a tensor, and keeps it for the next."""
    if name != "is_dynamo_compiling":
        raise AttributeError(name)
    import torch

    globals().pop("__getattr__", None)  # Python is quicker to look into a module that has none
    return globals().setdefault(name, torch.compiler.is_dynamo_compiling)
