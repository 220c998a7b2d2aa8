"""logsumexp with weights of either sign, for SciPy's signature and JAX's."""

from typing import Any

import softly
from softly._frameworks import Array, Axis


def signed_logsumexp(
    xp: Any, a: Array, b: Array, axis: Axis, keepdims: bool, kept: Array
) -> tuple[Array, Array]:
    """log|s| and the sign of s, the sum of b * exp(a) over what is `kept`. `xp` is the arrays' module."""
    wide = xp.promote_types(a.dtype, xp.float32)
    level = softly.logsumexp(a, axis, keepdims=True, dtype=wide, where=kept)
    shares = softly.softmax(a, axis, dtype=wide, where=kept)
    # Beside an infinity only the infinities count, and those of both signs give NaN.
    shares = xp.where(level == xp.inf, xp.where(kept & (a == xp.inf), xp.inf, 0).astype(wide), shares)
    total = (xp.where(kept, b, 0) * shares).sum(axis, keepdims=keepdims)
    value = level.reshape(total.shape) + xp.log(xp.abs(total))
    return value.astype(a.dtype), xp.sign(total).astype(a.dtype)


def sign_of_sum(xp: Any, logarithm: Array) -> Array:
    """That of a sum with no negative term: 1, or 0 or NaN."""
    return xp.where(xp.isnan(logarithm), logarithm, logarithm > -xp.inf)[()]
