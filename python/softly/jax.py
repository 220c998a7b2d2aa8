"""Drop-in replacements for softmax, log_softmax and logsumexp of `jax.nn`."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

import softly
from softly._frameworks import Array, Axis
from softly._signed import sign_of_sum, signed_logsumexp

__all__ = ["log_softmax", "logsumexp", "softmax"]

_Axes = int | Sequence[int] | None


def softmax(x: Array, axis: _Axes = -1, where: Array | None = None) -> jax.Array:
    """As `jax.nn.softmax`."""
    return softly.softmax(_real(x), _axes(axis), where=_flags(where))


def log_softmax(x: Array, axis: _Axes = -1, where: Array | None = None) -> jax.Array:
    """As `jax.nn.log_softmax`."""
    return softly.log_softmax(_real(x), _axes(axis), where=_flags(where))


def logsumexp(
    a: Array,
    axis: _Axes = None,
    b: Array | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: Array | None = None,
) -> Any:
    """As `jax.nn.logsumexp`: log(sum(b * exp(a))), over the whole array by default."""
    if b is None:
        value = softly.logsumexp(_real(a), _axes(axis), keepdims=bool(keepdims), where=_flags(where))
        return (value, sign_of_sum(jnp, jax.lax.stop_gradient(value))) if return_sign else value
    dtype = _real(jnp.zeros((), jnp.result_type(a, b))).dtype
    a, b = jnp.broadcast_arrays(jnp.asarray(a, dtype), jnp.asarray(b, dtype))
    kept = b != 0 if where is None else (b != 0) & where
    value, sign = signed_logsumexp(jnp, a, b, _axes(axis), bool(keepdims), kept)
    return (value, sign) if return_sign else jnp.where(sign < 0, jnp.nan, value)


def _real(x: Array) -> jax.Array:
    """Integers and booleans become the float type that JAX's own functions give them."""
    x = jnp.asarray(x)
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(jax.eval_shape(jnp.exp, x).dtype)


def _axes(axis: Any) -> Axis:
    if isinstance(axis, Sequence):
        return tuple(map(operator.index, axis))
    return None if axis is None else operator.index(axis)


def _flags(where: Array | None) -> Array | None:
    return None if where is None else jnp.asarray(where)
