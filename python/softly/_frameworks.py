"""What the package knows of array frameworks without importing any."""

import math
import sys
from typing import Any

import numpy as np

# An array of any framework, for which no static type is true.
Array = Any
Axis = int | tuple[int, ...] | None


# Of these frameworks' arrays, only PyTorch's have it. Asking sys.modules instead would make torch.compile
# walk through all of that, while imports change it.
TENSOR_ATTRIBUTE = "is_leaf"
# JAX's arrays and tracers have this one.
JAX_ATTRIBUTE = "aval"


def array_beside(other: Array, values: Any, are_real: bool) -> Array:
    """A list or an array as an array of `other`'s framework and device. Reals become float32."""
    if hasattr(other, TENSOR_ATTRIBUTE):
        import torch

        return torch.as_tensor(values, dtype=torch.float32 if are_real else None, device=other.device)
    dtype = np.float32 if are_real else None
    if type(other).__module__.startswith("cupy"):
        with other.device:
            return sys.modules["cupy"].asarray(values, dtype)
    return values.astype(dtype) if values is other else np.asarray(values, dtype)  # which serves JAX too


def scaled(logits: Array, scale: Array) -> Array:
    """The finite logits times an array of one element, in the working type, by the framework's operations."""
    if math.prod(scale.shape) != 1:
        raise ValueError(
            f"scale has shape {list(scale.shape)}; it must be one number, or an array of one element"
        )
    is_tensor = hasattr(logits, TENSOR_ATTRIBUTE)
    if is_tensor != hasattr(scale, TENSOR_ATTRIBUTE):
        raise TypeError(f"scale is of type {type(scale).__name__}; it must be of the logits' framework")
    if "float" not in str(getattr(logits, "dtype", None)):
        raise TypeError("logits is no array of floats; beside an array as scale, it must be one")
    if is_tensor:
        import torch as xp

        wide = logits.to(xp.promote_types(logits.dtype, xp.float32))
        scale = scale.to(wide.dtype)
    else:
        xp = (
            logits.__array_namespace__() if hasattr(logits, JAX_ATTRIBUTE) else np
        )  # CuPy takes over NumPy's functions
        wide = logits.astype(np.promote_types(logits.dtype, np.float32))
        scale = scale.astype(wide.dtype)
    is_finite = xp.isfinite(wide)
    return xp.where(is_finite, xp.where(is_finite, wide, 0) * scale.reshape(()), wide)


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
