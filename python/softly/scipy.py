"""Drop-in replacements for softmax, log_softmax and logsumexp of `scipy.special`. SciPy is not needed."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import softly
from softly._frameworks import Axis

__all__ = ["log_softmax", "logsumexp", "softmax"]


def softmax(x: ArrayLike, axis: Axis = None) -> Any:
    """As `scipy.special.softmax`: over the whole array by default."""
    return softly.softmax(_logits(x, axis), axis)


def log_softmax(x: ArrayLike, axis: Axis = None) -> Any:
    """As `scipy.special.log_softmax`: over the whole array by default."""
    return softly.log_softmax(_logits(x, axis), axis)


def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """As `scipy.special.logsumexp`: log(sum(b * exp(a))), for weights `b` that are not negative.

    `a` and `b` broadcast together. A weight of 0 drops its element, whatever that holds.
    """
    if return_sign:
        raise ValueError(f"return_sign is {return_sign!r}; it must be False, since no weight may be negative")
    values = np.atleast_1d(_real("a", a))
    if b is None:
        return softly.logsumexp(values, axis, keepdims=bool(keepdims))

    weights = _real("b", b)
    if (weights < 0).any():
        raise ValueError(f"b holds {np.nanmin(weights)}; weights must not be negative")
    try:
        shape = np.broadcast_shapes(values.shape, weights.shape)
    except ValueError:
        raise ValueError(f"b has shape {weights.shape}; it must broadcast with a's, {values.shape}") from None
    # A Python number takes the other argument's type.
    dtype = np.result_type(
        a if type(a) in (int, float) else values, b if type(b) in (int, float) else weights
    )
    dtype = np.dtype(np.float64) if dtype.kind in "biu" else dtype
    with np.errstate(divide="ignore"):
        bias = np.log(weights, dtype=np.result_type(weights, dtype, np.float32))
    x = np.broadcast_to(values.astype(dtype, copy=False), shape)
    return softly.logsumexp(x, axis, keepdims=bool(keepdims), bias=bias, where=weights != 0)


def _logits(x: ArrayLike, axis: Axis) -> NDArray[Any]:
    """As in SciPy, integers lose their maximum first, since float64 cannot tell apart those above 2 ** 53."""
    array = _real("x", x)
    if array.dtype.kind not in "iu" or array.size == 0:
        return array
    top = array.max(axis, keepdims=True)
    gaps = np.subtract(top, array, dtype=np.uint64, casting="unsafe")  # which holds any gap exactly
    return -np.asarray(gaps, np.float64)


def _real(name: str, value: ArrayLike) -> NDArray[Any]:
    if np.ma.isMaskedArray(value):  # type: ignore[no-untyped-call,unused-ignore]
        raise TypeError(f"{name} is a masked array, and its mask would be ignored; pass a plain array")
    array = np.asarray(value)
    if array.dtype.kind not in "biufV":  # bfloat16 is of kind V
        raise TypeError(f"{name} has dtype {array.dtype}; it must hold real numbers")
    return array
