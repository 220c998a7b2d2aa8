"""JAX's rules for the KL and JS divergences."""

import math
from collections.abc import Collection

import jax.numpy as jnp

import softly
from softly._jax.arrays import per_row, widened
from softly._jax.kernel import Kernel, chosen_axis
from softly._jax.reductions import UNREDUCED, reduced
from softly._jax.route import register
from softly._jax.rules import Rules
from softly._ops.divergences import DEEPEST_LOG, DIVERGENCE, DIVERGENCE_GRADIENT
from softly._ops.op import Call

_KERNEL = Kernel(DIVERGENCE, ("p",), chosen_axis, dropped=("value", "value_gradient", "state"))


class _Divergence(Rules):
    differentiable = ("p", "q")

    def lined_up(self, call: Call) -> Call:
        p, q = jnp.atleast_1d(call["p"], call["q"])
        axis = call["axis"] % p.ndim
        arrays = {name: per_row(call[name], p.ndim, [axis]) for name in ("temperature", "counted")}
        return call | UNREDUCED | arrays | {"p": p, "q": q, "axis": axis}

    def finished(self, call: Call, lined_up: Call, results: Call) -> Call:
        counted = lined_up["counted"]
        return {
            "value": reduced(
                call, results["value"], lambda: True if counted is None else counted.squeeze(lined_up["axis"])
            )
        }

    def for_gradient(self, call: Call) -> Call:
        return call | {"wants_state": True}

    def gradients(self, saved: Call, upstreams: Call, wanted: Collection[str]) -> Call:
        call = saved | {"value_gradient": upstreams["value"], "of_p": "p" in wanted, "of_q": "q" in wanted}
        found = _KERNEL._replace(op=DIVERGENCE_GRADIENT)(call)
        return {side: found[f"{side}_gradient"] for side in wanted}

    def composed(self, call: Call) -> Call:
        axis, counted = call["axis"], True if call["counted"] is None else call["counted"]
        sides = [jnp.where(counted, widened(call[side]), 0) for side in "pq"]
        scale = 1 / jnp.where(counted, jnp.asarray(call["temperature"], sides[0].dtype), 1)
        logs = [softly.log_softmax(side, axis, scale=scale) for side in sides]
        if call["kind"] == "kl":
            p = jnp.exp(logs[0])
            return {"value": (p * jnp.where(p > 0, logs[0] - logs[1], 0)).sum(axis)}
        shares = call["beta"], 1 - call["beta"]
        logs = [each.clip(DEEPEST_LOG) for each in logs]
        mixture = jnp.logaddexp(logs[0] + math.log(shares[0]), logs[1] + math.log(shares[1]))
        terms = [share * jnp.exp(each) * (each - mixture) for share, each in zip(shares, logs, strict=True)]
        return {"value": (terms[0] + terms[1]).sum(axis)}


register(_Divergence(_KERNEL))
