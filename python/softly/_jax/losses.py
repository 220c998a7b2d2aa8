"""JAX's rules for cross_entropy and token_stats."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import softly
from softly._jax.arrays import looked_up, per_row, widened
from softly._jax.kernel import Kernel, chosen_axis
from softly._jax.reductions import UNREDUCED, reduced
from softly._jax.route import register
from softly._jax.rules import Rules
from softly._ops.losses import (
    CROSS_ENTROPY,
    CROSS_ENTROPY_GRADIENT,
    MOST_CLASSES_WITHOUT_STATE,
    TOKEN_STATS,
    TOKEN_STATS_GRADIENT,
)
from softly._ops.op import Call

_LOSS = Kernel(CROSS_ENTROPY, ("logits",), chosen_axis, dropped=("state",), shared=("weight",))
_STATS = Kernel(TOKEN_STATS, ("logits",))


class _Loss(Rules):
    differentiable = ("logits",)

    def for_gradient(self, call: Call) -> Call:
        most = MOST_CLASSES_WITHOUT_STATE[jax.default_backend() != "cpu"]
        return call | {"wants_state": call["logits"].shape[call.get("axis", -1)] > most}


class _CrossEntropy(_Loss):
    def lined_up(self, call: Call) -> Call:
        logits = jnp.atleast_1d(call["logits"])
        axis = call["axis"] % logits.ndim
        target = per_row(call["target"], logits.ndim, [axis])
        return call | UNREDUCED | {"logits": logits, "target": target, "axis": axis}

    def finished(self, call: Call, lined_up: Call, results: Call) -> Call:
        def weights() -> Any:
            counted = _is_counted(lined_up["target"], call)
            if call["weight"] is None:
                return counted
            weight = call["weight"].astype(results["loss"].dtype)
            return jnp.where(counted, looked_up(weight, lined_up["target"]), 0)

        return {"loss": reduced(call, results["loss"], weights)}

    def gradients(self, saved: Call, upstreams: Call, wanted: Collection[str]) -> Call:
        found = _LOSS._replace(op=CROSS_ENTROPY_GRADIENT)(saved | {"loss_gradient": upstreams["loss"]})
        return {"logits": found["logits_gradient"]}

    def composed(self, call: Call) -> Call:
        axis, counted = call["axis"], _is_counted(call["target"], call)
        x = jnp.where(counted, widened(call["logits"]), 0)
        options = {"scale": call["scale"], "softcap": call["softcap"]}
        logprobs, smoothing = softly.log_softmax(x, axis, **options), call["label_smoothing"]
        others = [d for d in range(x.ndim) if d != axis]
        if call["weight"] is not None:
            logprobs = _weighted(logprobs, jnp.expand_dims(call["weight"].astype(x.dtype), others))
        is_target = jnp.expand_dims(jnp.arange(x.shape[axis]), others) == call["target"]
        loss = (smoothing - 1) * jnp.where(is_target, logprobs, 0).sum(axis, keepdims=True)
        if smoothing > 0:
            loss -= smoothing * logprobs.mean(axis, keepdims=True)
        if call["z_loss"] > 0:
            loss += call["z_loss"] * softly.logsumexp(x, axis, keepdims=True, **options) ** 2
        return {"loss": jnp.where(counted, loss, 0)}


class _TokenStats(_Loss):
    def lined_up(self, call: Call) -> Call:
        logits = jnp.atleast_1d(call["logits"])
        arrays = {name: per_row(call[name], logits.ndim, [-1]) for name in ("tokens", "temperature")}
        return call | arrays | {"logits": logits}

    def gradients(self, saved: Call, upstreams: Call, wanted: Collection[str]) -> Call:
        call = saved | {f"{name}_gradient": upstream for name, upstream in upstreams.items()}
        return {"logits": _STATS._replace(op=TOKEN_STATS_GRADIENT)(call)["logits_gradient"]}

    def composed(self, call: Call) -> Call:
        x, cap = widened(call["logits"]), call["softcap"]
        temperature = jnp.asarray(call["temperature"], x.dtype)
        # These rows' results do not move.
        is_flat = (temperature >= 0) & (temperature < 1e-30)
        is_flat |= ~jnp.isfinite(
            softly.logsumexp(jax.lax.stop_gradient(x), -1, keepdims=True, softcap=cap)
        ) & ~_is_counted(call["tokens"], call).any(-1, keepdims=True)
        x, scale = jnp.where(is_flat, 0, x), 1 / jnp.where(is_flat, 1, temperature)
        if cap is not None:
            x = jnp.where(x == -np.inf, x, cap * jnp.tanh(x / cap))
        logprobs = softly.log_softmax(x, scale=scale)
        chosen = jnp.take_along_axis(logprobs, call["tokens"].clip(0, x.shape[-1] - 1), -1)
        return {
            "logprob": jnp.where(_is_counted(call["tokens"], call) & ~is_flat, chosen, 0),
            "entropy": -(jnp.exp(logprobs) * jnp.where(logprobs == -np.inf, 0, logprobs)).sum(-1),
            "logsumexp": softly.logsumexp(x, -1, scale=scale),
        }


def _weighted(logprobs: Any, weight: Any) -> Any:
    """A masked class moves as its weight says, and gives that weight no derivative."""
    is_masked = logprobs == -np.inf
    return jnp.where(
        is_masked, logprobs * jax.lax.stop_gradient(weight), jnp.where(is_masked, 0, logprobs) * weight
    )


def _is_counted(ids: Any, call: Call) -> Any:
    limits, ignored = jnp.iinfo(ids.dtype), call["ignore_index"]
    return ids != ignored if limits.min <= ignored <= limits.max else jnp.ones_like(ids, bool)


register(_CrossEntropy(_LOSS))
register(_TokenStats(_STATS))
