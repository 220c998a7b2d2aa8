"""JAX's rules for the operations on segments. Their batch is the heads."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp

from softly._jax import derivatives
from softly._jax.arrays import widened
from softly._jax.kernel import Kernel
from softly._jax.route import register
from softly._jax.rules import Rules
from softly._ops.op import Call
from softly._ops.segments import GROUP_SEGMENTS, SEGMENT, SEGMENT_BY_INDEX, count_of


class _Segment(Rules):
    differentiable = ("x",)

    def saved(self, call: Call, results: Call, moving: Collection[str]) -> Call:
        return call if call["operation"] == "logsumexp" else call | {"x": results["out"]}

    def gradients(self, saved: Call, upstreams: Call, wanted: Collection[str]) -> Call:
        return {"x": self.kernel(saved | {"upstream": upstreams["out"]})["out"]}

    def tangents(self, saved: Call, tangents: Call) -> Call:
        operation, moved, index = saved["operation"], widened(tangents["x"]), _index_of(saved)
        p = widened(saved["x"])
        if operation == "logsumexp":
            p = derivatives.run(self, saved | {"x": p, "operation": "softmax"})["out"]
        p = jnp.exp(p) if operation == "log_softmax" else p
        totals = jax.ops.segment_sum(p * moved, index, count_of(saved))
        if operation == "logsumexp":
            return {"out": totals}
        return {"out": (moved - totals[index]) * (p if operation == "softmax" else 1)}


def _index_of(call: Call) -> Any:
    """Each item's segment."""
    if "index" in call:
        return call["index"]
    index = jnp.searchsorted(call["offsets"], jnp.arange(len(call["x"])), side="right") - 1
    return index if call["order"] is None else jnp.zeros_like(index).at[call["order"]].set(index)


_LISTS = ("index", "offsets", "order")
for _op in (SEGMENT, SEGMENT_BY_INDEX):
    register(_Segment(Kernel(_op, ("x",), lambda *_: (0,), shared=_LISTS, samples_axis=1)))
register(Rules(Kernel(GROUP_SEGMENTS, ("index",), shared=_LISTS)))
