"""The error of a softmax or its gradient against float64, as a fraction of the bound that softly promises.

`xp` is NumPy or PyTorch, so a result on a GPU is checked there.
"""

import math
from typing import Any

from bench.harness.accuracy import FORMATS, sampled_rows, steps_of

# A peer may be this many times further off, since it rounds its intermediate results.
PEER_ROUNDINGS = 4
# A row of billions is widened to float64 a piece at a time.
_PIECE = 1 << 24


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


def exact_gradient(operation: str, y: Any, upstream: Any) -> tuple[Any, Any]:
    """From float64 tensors of [rows, length]: the gradient, and what it may err by, in units of epsilon."""
    p, direct = (y, y * upstream) if operation == "softmax" else (y.exp(), upstream)
    size = direct.abs() + p * direct.abs().sum(1, keepdim=True)
    steps = steps_of(y.shape[1]) + (0 if p is y else 2 * y.abs())
    return direct - p * direct.sum(1, keepdim=True), size * steps


def error_against(exact: Any, roundings: Any, result: Any, dtype: str, is_peer: bool) -> float:
    """Of a tensor that may err by `roundings` times epsilon. A peer may round each step to `dtype`."""
    bits, least_exponent = FORMATS[dtype]
    epsilon = 2.0 ** (1 - (bits if is_peer else max(bits, FORMATS["f32"][0])))
    bound = epsilon * roundings + 2.0**least_exponent
    bound += 2.0**-bits * (exact.abs() + bound)
    error = float(((result - exact).abs() / bound).nan_to_num(math.inf, math.inf).max())
    return error / PEER_ROUNDINGS if is_peer else error
