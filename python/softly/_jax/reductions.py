"""The mean or the sum of losses and divergences. The kernels give each row's, so a batch may be cut."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from softly._ops.op import Call

UNREDUCED: Call = {"reduction": "none", "divisor": None}


def reduced(call: Call, values: Any, weights: Callable[[], Any]) -> Any:
    """`weights` gives what each row adds to the mean's own divisor."""
    if call["reduction"] != "mean":
        return values if call["reduction"] == "none" else values.sum()
    if call["divisor"] is None:
        divisor = jnp.broadcast_to(weights(), values.shape).sum()
    else:
        divisor = jnp.asarray(call["divisor"], values.dtype).reshape(())
    return values.sum() / divisor.astype(values.dtype)
