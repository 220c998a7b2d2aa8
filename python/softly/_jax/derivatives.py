"""Gives a kernel's results derivatives of any order, in forward and in reverse mode."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from softly._jax.arrays import split
from softly._jax.linear import Linear
from softly._jax.rules import Rules
from softly._jax.shards import resharded, varying_alike
from softly._ops.op import Call


def run(rules: Rules, call: Call) -> Call:
    """The results of a call that is lined up."""
    settings, arrays = split(call)
    function = jax.custom_jvp(lambda arrays: rules.kernel(settings | arrays))
    function.defjvp(functools.partial(_jvp, rules, settings), symbolic_zeros=True)
    return function(varying_alike(arrays))  # type: ignore[no-any-return]


def _jvp(rules: Rules, settings: Call, primals: tuple[Call], tangents: tuple[Call]) -> tuple[Call, Call]:
    call = settings | primals[0]
    moving = {
        name: each for name, each in tangents[0].items() if type(each) is not SymbolicZero and _is_real(each)
    }
    results = run(rules, rules.for_gradient(call))
    saved_settings, saved = split(rules.saved(call, results, moving))
    if not settings.get("wants_state"):
        results.pop("state", None)
    reals = {name: each for name, each in results.items() if name != "state" and _is_real(each)}

    def forward(saved: Call, tangents: Call) -> Call:
        found = rules.tangents(saved_settings | saved, tangents)
        return {name: found[name].astype(dtype) for name, dtype in dtypes.items()}

    dtypes = {name: each.dtype for name, each in reals.items()}
    parts = []
    moving = moving if reals else {}
    if by_kernel := {name: moving[name] for name in moving if name in rules.differentiable}:
        linear = Linear(forward, _gradients(rules, saved_settings, forward, tuple(by_kernel)))
        parts.append(linear(reals, saved, by_kernel))
    if others := {name: moving[name] for name in moving if name not in by_kernel}:
        parts.append(forward(saved, others))
    found = {name: zero_from_primal(each, symbolic_zeros=True) for name, each in results.items()}
    if parts:
        found |= jax.tree.map(lambda first, *rest: sum(rest, first), *parts)
    return results, found


def _gradients(rules: Rules, settings: Call, forward: Any, wanted: tuple[str, ...]) -> Any:
    """The kernel of gradients. Its own derivatives are those of `forward`'s transpose."""

    @jax.custom_jvp  # type: ignore[untyped-decorator]
    def gradients(saved: Call, upstreams: Call) -> Call:
        found = rules.gradients(settings | saved, upstreams, wanted)
        return {name: found[name] for name in wanted}

    @gradients.defjvp  # type: ignore[untyped-decorator]
    def _(primals: tuple[Call, Call], tangents: tuple[Call, Call]) -> tuple[Call, Call]:
        found = gradients(*primals)

        def composed(saved: Call, upstreams: Call) -> Call:
            def used(tangents: Call) -> Call:
                results = forward(saved, tangents)
                return {
                    name: resharded(results[name], jax.typeof(each).sharding)
                    for name, each in upstreams.items()
                }

            return jax.vjp(used, jax.tree.map(jnp.zeros_like, found))[1](upstreams)[0]  # type: ignore[no-any-return]

        return found, jax.jvp(composed, primals, tangents)[1]

    return gradients


def _is_real(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))
