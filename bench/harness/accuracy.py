"""What the families' checks against float64 share: the terms of the error bound, and which rows to check."""

import math
from typing import Any

import numpy as np

# Significant bits, and the exponent of the smallest normal number.
FORMATS = {"f16": (11, -14), "bf16": (8, -126), "f32": (24, -126), "f64": (53, -1022)}
# Peers promise less than softly. They are checked only so that a wrong result cannot post a time.
PEER_SLACK = 250

_SAMPLED_ELEMENTS = 1 << 20
_MOST_SAMPLED_ROWS = 512


def steps_of(length: int) -> float:
    """S in the error bound."""
    return 16 + 2 * math.log2(length)


def sampled_rows(xp: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """An index of the first row along the last axis, the last and some between. `xp` is NumPy or PyTorch."""
    *batch, length = shape
    rows = math.prod(batch)
    between = np.random.default_rng(0).integers(
        rows, size=min(_MOST_SAMPLED_ROWS, _SAMPLED_ELEMENTS // length)
    )
    return tuple(xp.asarray(index) for index in np.unravel_index([0, *between, rows - 1], batch))
