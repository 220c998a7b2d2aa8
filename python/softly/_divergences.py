"""The KL and JS divergences of two softmaxes."""

from typing import Any

import numpy as np

from softly._backends import Backend
from softly._frameworks import TENSOR_ATTRIBUTE, Array
from softly._losses import Reduction
from softly._ops.divergences import DIVERGENCE
from softly._ops.op import run


def kl_divergence(
    p: Array,
    q: Array,
    axis: int = -1,
    temperature: float | Array = 1.0,
    counted: Array | None = None,
    reduction: Reduction = "mean",
    divisor: float | Array | None = None,
    *,
    backend: Backend | None = None,
) -> Array:
    """KL(softmax(p / temperature) || softmax(q / temperature)) of each row, reduced.

    Forward KL is `(teacher, student)`, and reverse KL is `(student, teacher)`. There is no factor of the
    temperature's square.

    Args:
        p: Logits of float16, bfloat16, float32 or float64, with any strides, on the CPU or a GPU.
        q: Logits of the same shape. If the two types differ, the narrower is widened.
        axis: The axis of the classes.
        temperature: From 1e-30 to 1e30. Per row: one number, or an array that broadcasts against the rows.
        counted: Booleans, per row. A row that is not counted has value 0 and gradient 0, whatever it holds.
        reduction: "mean" over the counted rows, which is NaN if there are none; "sum"; or "none".
        divisor: Replaces the mean's own, as when gradients accumulate.
        backend: By default, where `p` is.

    Returns:
        The value in float32, or in float64 for float64 logits. In PyTorch and JAX, it is differentiable to
        both logits.
    """
    values = (*_of_one_type(p, q), "kl", axis, 0.5, temperature, counted, reduction, divisor, backend)
    return run(DIVERGENCE, values)[0]


def js_divergence(
    p: Array,
    q: Array,
    axis: int = -1,
    beta: float = 0.5,
    temperature: float | Array = 1.0,
    counted: Array | None = None,
    reduction: Reduction = "mean",
    divisor: float | Array | None = None,
    *,
    backend: Backend | None = None,
) -> Array:
    """beta * KL(P || M) + (1 - beta) * KL(Q || M) of each row, reduced, with M = beta * P + (1 - beta) * Q.

    `beta` is above 0 and below 1. P, Q and the other arguments are those of `kl_divergence`.
    """
    values = (*_of_one_type(p, q), "js", axis, beta, temperature, counted, reduction, divisor, backend)
    return run(DIVERGENCE, values)[0]


def _of_one_type(p: Any, q: Any) -> tuple[Any, Any]:
    """It leaves to the binding whatever is no pair of one framework's floats."""
    if isinstance(p, np.ndarray) != isinstance(q, np.ndarray) and list in (type(p), type(q)):
        p, q = (np.asarray(each, np.float64) if type(each) is list else each for each in (p, q))
    if hasattr(p, TENSOR_ATTRIBUTE) != hasattr(q, TENSOR_ATTRIBUTE) or not (
        hasattr(p, "dtype") and hasattr(q, "dtype")
    ):
        return p, q
    if p.dtype == q.dtype or not all("float" in str(each.dtype) for each in (p, q)):
        return p, q
    is_double = 8 in (p.dtype.itemsize, q.dtype.itemsize)
    if hasattr(p, TENSOR_ATTRIBUTE):
        return (p.double(), q.double()) if is_double else (p.float(), q.float())
    wide = np.float64 if is_double else np.float32
    return p.astype(wide, copy=False), q.astype(wide, copy=False)
