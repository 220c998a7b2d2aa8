"""JAX's rules for the sampler, which has no derivatives, and must never repeat a draw by accident."""

import math
import secrets
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from softly._jax.arrays import WIDE, from_host, is_key, per_row, with_rank
from softly._jax.kernel import Kernel
from softly._jax.route import register
from softly._jax.rules import Rules
from softly._ops.op import Call
from softly._ops.sampling import PER_ROW, SAMPLE, SAMPLE_DETAILS, VERIFY_DRAFT, is_fresh, is_greedy

_EACH_TOKEN = ("bias", "allowed")
_TABLES = ("bias_ids", "bias_values", "prompt", "history")


class _Sample(Rules):
    # A log-probability that is differentiated is refused, and one that is only reported is not.
    differentiable = ("logits", "bias", "bias_values", *PER_ROW)

    def accepted(self, call: Call) -> Call:
        call = {
            name: None if name in _TABLES and type(value) is list and not value else value
            for name, value in call.items()
        }
        seed = call.get("seed")
        if isinstance(seed, jax.Array) and seed.dtype == np.uint32 and seed.shape[-1:] == (2,):
            seed = jax.random.wrap_key_data(seed, impl="threefry2x32")  # from jax.random.PRNGKey
        step = 0 if is_key(seed) and call.get("step") is None else call.get("step")
        return call | {"seed": _in_words(seed), "step": _in_words(step)}

    def for_eager(self, call: Call) -> Call:
        if is_fresh(call):
            call = call | {"seed": secrets.randbits(64), "step": 0}
        numbers = {name: call[name] for name in PER_ROW if isinstance(call.get(name), Real)}
        return call | {name: _as_array(name, number) for name, number in numbers.items()}

    def check_traced(self, call: Call) -> None:
        if is_fresh(call) and not is_greedy(call):
            raise ValueError(
                "seed is None; every run of a traced call would repeat one draw, so give a JAX key as seed"
            )

    def lined_up(self, call: Call) -> Call:
        logits = jnp.atleast_1d(call["logits"])
        rank = logits.ndim - ("draft_tokens" in call)  # that of one position's logits
        lined_up = call | {"logits": logits}
        for name, value in call.items():
            if name in WIDE and isinstance(value, jax.Array):
                words = [per_row(value[..., place], rank, [-1]) for place in range(2)]
                lined_up[name] = jnp.stack(words, -1)
            elif name in (*PER_ROW, "row"):
                lined_up[name] = per_row(value, rank, [-1])
            elif name in (*_EACH_TOKEN, *_TABLES):
                lined_up[name] = with_rank(value, logits.ndim if name in _EACH_TOKEN else rank)
        if call.get("seed") is not None and call.get("row") is None:
            lined_up["row"] = _row_numbers(logits.shape[: rank - 1], lined_up["seed"])
        return lined_up

    def gradients(self, saved: Call, upstreams: Call, wanted: Collection[str]) -> Call:
        _refuse_derivative()

    def tangents(self, saved: Call, tangents: Call) -> Call:
        _refuse_derivative()


def _refuse_derivative() -> NoReturn:
    raise ValueError(
        "sample_details has no derivatives; give it jax.lax.stop_gradient(logits), or use softly.token_stats"
    )


def _in_words(bits: Any) -> Any:
    """A key or an array of integers, as pairs of words. Anything else stays as it is."""
    if is_key(bits):
        if jax.random.key_data(bits).shape[-1] == 2:
            return jax.random.key_data(bits)[..., ::-1]
        return jax.lax.map(lambda key: jax.random.bits(key, (2,), np.uint32), bits.ravel()).reshape(
            *bits.shape, 2
        )
    if type(bits) is np.ndarray and bits.dtype.kind in "iu":
        return bits.astype(np.uint64)[..., None].copy().view(np.uint32)
    if isinstance(bits, jax.Array) and bits.dtype.kind in "iu":
        high = bits >> 32 if bits.dtype.itemsize == 8 else -(bits < 0).astype(np.int32)
        return jnp.stack([bits.astype(np.uint32), high.astype(np.uint32)], -1)
    return bits


def _as_array(name: str, number: Any) -> Any:
    if name in WIDE:
        return from_host(_in_words(np.array(int(number) % 2**64, np.uint64)))
    return from_host(np.array(number, np.int64 if name == "top_k" else np.float32))


def _row_numbers(rows: tuple[int, ...], seed: Any) -> Any:
    """As the library counts them, but before a vmap adds rows or a shard takes some."""
    seeds = (1,) * len(rows) if isinstance(seed, Integral) else seed.shape
    shape = [extent if own == 1 else 1 for extent, own in zip(rows, seeds, strict=False)]
    return jnp.asarray(np.arange(math.prod(shape), dtype=np.int32).reshape(*shape, 1))


for _op in (SAMPLE, SAMPLE_DETAILS):
    register(_Sample(Kernel(_op, ("logits",), large=_EACH_TOKEN)))
register(_Sample(Kernel(VERIFY_DRAFT, ("logits",), lambda _, rank: (rank - 2, rank - 1), large=_EACH_TOKEN)))
