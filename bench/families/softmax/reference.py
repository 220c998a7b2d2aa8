"""A result's error against float64, as a fraction of the bound that softly promises.

`xp` is NumPy or PyTorch, so a result on a GPU is checked there.
"""

import math
from typing import Any

import numpy as np

# Significant bits, and the exponent of the smallest normal number.
FORMATS = {"f16": (11, -14), "bf16": (8, -126), "f32": (24, -126), "f64": (53, -1022)}
LONG_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}

# A row of billions is widened to float64 a piece at a time.
_PIECE = 1 << 24
_SAMPLED_ELEMENTS = 1 << 20
_MOST_SAMPLED_ROWS = 512


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bf16":
        import ml_dtypes  # noqa: F401 (importing it teaches NumPy the name)
    return np.dtype(LONG_NAMES[name])


def steps_of(length: int) -> float:
    """S in the error bound."""
    return 16 + 2 * math.log2(length)


def worst_error(xp: Any, operation: str, x: Any, result: Any, dtype: str, slack: float = 1) -> float:
    """The largest error over [rows, length] logits. `dtype` is the result's; NaN counts as infinite.

    The logits are finite, but for softmax some may be -inf.
    `slack` widens the allowance for arithmetic, for libraries that promise less.
    """

    def wide(array: Any) -> Any:
        return xp.asarray(array, dtype=xp.float64)

    length = x.shape[1]
    pieces = [slice(start, start + _PIECE) for start in range(0, length, _PIECE)]
    tops = xp.stack([xp.amax(wide(x[:, piece]), 1) for piece in pieces])
    top = xp.amax(tops, 0)[:, None]
    total = xp.stack([xp.exp(wide(x[:, piece]) - top).sum(1) for piece in pieces]).sum(0)[:, None]

    work_bits, work_exponent = FORMATS["f64" if dtype == "f64" else "f32"]
    epsilon = slack * 2.0 ** (1 - work_bits)
    steps = steps_of(length)
    worst = 0.0
    for piece in pieces[:1] if operation == "logsumexp" else pieces:
        below = wide(x[:, piece]) - top
        if operation == "softmax":
            exact = xp.exp(below) / total
            bound = (steps - 2 * xp.where(exact > 0, below, 0)) * epsilon * exact + 2.0**work_exponent
        else:
            exact = (top + xp.log(total)) if operation == "logsumexp" else (below - xp.log(total))
            bound = (steps + 2 * abs(exact)) * epsilon
        if dtype in ("f16", "bf16"):
            bits, least_exponent = FORMATS[dtype]
            exponent = xp.floor(xp.log2(xp.clip(abs(exact) + bound, 2.0**least_exponent, None)))
            bound = bound + 2.0 ** (exponent - bits)
        error = float((abs(wide(result[:, piece]) - exact) / bound).max())
        worst = max(worst, math.inf if math.isnan(error) else error)
    return worst


def sampled_error(
    xp: Any, operation: str, x: Any, result: Any, axis: int, dtype: str, slack: float = 1
) -> float:
    """`worst_error` of the first row, the last and some between; infinite if any element at all is NaN."""
    if xp.isnan(result).any():
        return math.inf
    x = xp.moveaxis(x, axis, -1)
    result = result[..., None] if operation == "logsumexp" else xp.moveaxis(result, axis, -1)
    if math.prod(x.shape[:-1]) == 1:
        return worst_error(xp, operation, x.reshape(1, -1), result.reshape(1, -1), dtype, slack)
    picked = sampled_rows(xp, x.shape)
    return worst_error(xp, operation, x[picked], result[picked], dtype, slack)


def sampled_rows(xp: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """An index of the first row along the last axis, the last and some between."""
    *batch, length = shape
    rows = math.prod(batch)
    between = np.random.default_rng(0).integers(
        rows, size=min(_MOST_SAMPLED_ROWS, _SAMPLED_ELEMENTS // length)
    )
    return tuple(xp.asarray(index) for index in np.unravel_index([0, *between, rows - 1], batch))
