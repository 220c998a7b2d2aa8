"""Drop-in replacements for softmax, log_softmax and logsumexp of `scipy.special`. SciPy is not needed."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import softly
from softly._frameworks import Axis
from softly._signed import sign_of_sum, signed_logsumexp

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
    """As `scipy.special.logsumexp`: log(sum(b * exp(a))).

    `a` and `b` broadcast together. A weight of 0 drops its element, whatever that holds. A negative sum gives
    NaN, unless `return_sign` asks for the logarithm of its magnitude and for its sign.
    """
    values = np.atleast_1d(_real("a", a))
    if b is None and not return_sign:
        return softly.logsumexp(values, axis, keepdims=bool(keepdims))

    b = 1 if b is None else b
    weights = _real("b", b)
    try:
        shape = np.broadcast_shapes(values.shape, weights.shape)
    except ValueError:
        raise ValueError(f"b has shape {weights.shape}; it must broadcast with a's, {values.shape}") from None
    # A Python number takes the other argument's type.
    dtype = np.result_type(
        a if type(a) in (int, float) else values, b if type(b) in (int, float) else weights
    )
    dtype = np.dtype(np.float64) if dtype.kind in "biu" else dtype
    x, kept = np.broadcast_to(values.astype(dtype, copy=False), shape), weights != 0
    with np.errstate(divide="ignore", invalid="ignore"):
        if (weights < 0).any():
            value, sign = signed_logsumexp(np, x, weights, axis, bool(keepdims), kept)
            return (value, sign) if return_sign else np.where(sign < 0, np.nan, value).astype(dtype)[()]
        bias = np.log(weights, dtype=np.result_type(weights, dtype, np.float32))
    value = softly.logsumexp(x, axis, keepdims=bool(keepdims), bias=bias, where=kept)
    return (value, sign_of_sum(np, value)) if return_sign else value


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
