"""JAX's rules for softmax, log_softmax and logsumexp."""

from collections.abc import Collection
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import softly
from softly._jax.arrays import from_host, per_row, widened, with_rank
from softly._jax.kernel import Kernel
from softly._jax.route import register
from softly._jax.rules import Rules
from softly._ops.op import Call
from softly._ops.softmax import LOGITS, MASKS, PER_ROW, SOFTMAX, SOFTMAX_GRADIENT, row_axes


def _whole_axes(call: Call, rank: int) -> tuple[int, ...]:
    """A query finds its diagonal by its place, so the queries stay whole too."""
    has_diagonal = call["causal"] or call["window"] is not None
    return (*call["axis"], rank - 2) if has_diagonal else call["axis"]


_GRADIENT = Kernel(
    SOFTMAX_GRADIENT,
    ("x", "out"),
    _whole_axes,
    large=("bias", "where"),
    sums=("bias_gradient", "sink_gradient"),
)


class _Softmax(Rules):
    differentiable = ("x", "bias", "sink")

    def for_eager(self, call: Call) -> Call:
        positions = [name for name in ("lengths", "query_start") if isinstance(call[name], Integral)]
        return call | {name: from_host(np.array(call[name], np.int64)) for name in positions}

    def lined_up(self, call: Call) -> Call:
        rank = call["x"].ndim
        axes = tuple(row_axes(call["axis"], rank))
        return {
            **call,
            **{name: with_rank(call[name], rank) for name in ("bias", "where")},
            **{name: per_row(call[name], rank, axes) for name in PER_ROW},
            "axis": axes,
            "keepdims": call["operation"] == "logsumexp",
        }

    def saved(self, call: Call, results: Call, moving: Collection[str]) -> Call:
        """Only what the derivatives read. The result holds all that the bias and the sink did."""
        saved = call | {"out": results["out"], "x_dtype": call["x"].dtype}
        if call["operation"] == "logsumexp":
            return saved | {"out": None}
        if "sink" in moving:
            return saved
        if call["softcap"] is None and "scale" not in moving:
            saved["x"] = None
        if "bias" not in moving and "bias_scale" not in moving:
            saved |= {"bias": None, "bias_scale": 1.0}
        return saved

    def gradients(self, saved: Call, upstreams: Call, wanted: Collection[str]) -> Call:
        wants = {"wants_bias": "bias" in wanted, "wants_sink": "sink" in wanted}
        found = _GRADIENT(saved | wants | {"upstream": upstreams["out"]})
        return {name: found[f"{name}_gradient"] for name in wanted}

    def tangents(self, saved: Call, tangents: Call) -> Call:
        x, out, axes = saved["x"], saved["out"], saved["axis"]
        like = widened(x if out is None else out)
        logits = {name: saved[name] for name in LOGITS}
        # The softmax of zeros is positive just where the masks keep an element.
        masks = {name: saved[name] for name in MASKS if saved[name] is not None and saved[name] is not False}
        kept = softly.softmax(jnp.zeros_like(like), axes, **masks) > 0 if masks else True
        moved = jnp.where(kept, _logits_tangent(saved, tangents, kept, like), 0)

        if out is None:
            p = softly.softmax(x, axes, dtype=like.dtype, sink=saved["sink"], empty=saved["empty"], **logits)
        else:
            p = like if saved["operation"] == "softmax" else jnp.exp(like)
        total = (p * moved).sum(axes, keepdims=True)
        if "sink" in tangents:
            sink = saved["sink"].astype(like.dtype)
            others = softly.logsumexp(x, axes, keepdims=True, dtype=like.dtype, empty="zero", **logits)
            total += jax.nn.sigmoid(jnp.where(sink == -np.inf, sink, sink - others)) * tangents["sink"]
        if out is None:
            return {"out": total}
        return {"out": jnp.where(kept, moved - total, 0) * (p if saved["operation"] == "softmax" else 1)}


def _logits_tangent(saved: Call, tangents: Call, kept: Any, like: Any) -> Any:
    def product(array: str, factor: str) -> Any:
        """The tangent of an array times its factor, which multiplies only finite values."""
        total = jnp.zeros_like(like)
        if array in tangents:
            total += tangents[array].astype(like.dtype) * saved[factor]
        if factor in tangents:
            total += (
                jnp.where(kept & ~jnp.isinf(saved[array]), saved[array], 0).astype(like.dtype)
                * tangents[factor]
            )
        return total

    moved = product("x", "scale")
    if (cap := saved["softcap"]) is not None:
        is_finite = kept & ~jnp.isinf(saved["x"])
        z = jnp.where(is_finite, widened(saved["x"]), 0) * saved["scale"]
        moved *= jnp.where(is_finite, 1 - jnp.tanh(z / cap) ** 2, 0)
    return moved + product("bias", "bias_scale")


register(_Softmax(Kernel(SOFTMAX, ("x",), _whole_axes, large=("bias", "where"))))
