"""JAX's arrays and tracers: how the binding is to read them, and how they line up with a call's rows."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from softly._ops.op import Call

# These hold 64 bits, as a last axis of two uint32 with the low word first.
WIDE = ("seed", "step")


def as_read(name: str, array: Any) -> Any:
    """Something with the shape and the type that the library will see."""
    if name in WIDE and array.dtype == np.uint32:
        return SimpleNamespace(shape=array.shape[:-1], dtype=np.dtype(np.int64))
    return array


def planned(shape: tuple[int, ...], dtype: Any) -> Any:
    """JAX's own indices have 32 bits, unless 64 are enabled."""
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))


def gpu_of(array: Any) -> int | None:
    """The ordinal of an array's first GPU. A tracer counts as lying on the default device."""
    device = jax.local_devices()[0] if is_traced(array) else array.addressable_shards[0].device
    return None if device.platform == "cpu" else int(device.local_hardware_id)


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def is_traced(*values: Any) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def from_host(value: Any) -> Any:
    """NumPy's arrays serve beside JAX's. Integers too large for JAX's type stay beyond any id or length."""
    if type(value) is not np.ndarray or value.dtype.kind not in "biufV":
        return value
    if value.dtype == np.int64:
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
        value = value.clip(limits.min, limits.max)
    return jnp.asarray(value)


def split(call: Call) -> tuple[Call, Call]:
    """A call's other arguments, and its arrays."""
    arrays = {name: value for name, value in call.items() if isinstance(value, jax.Array)}
    return {name: value for name, value in call.items() if name not in arrays}, arrays


def with_rank(array: Any, rank: int) -> Any:
    """An array that broadcasts from its last axis, with axes in front. Anything else stays as it is."""
    return jnp.expand_dims(array, range(rank - array.ndim)) if isinstance(array, jax.Array) else array


def per_row(array: Any, rank: int, axes: Sequence[int]) -> Any:
    """The same for an array that has a value for each row along `axes`."""
    lacks_the_axes = isinstance(array, jax.Array) and 0 < array.ndim < rank
    return jnp.expand_dims(array, axes) if lacks_the_axes else with_rank(array, rank)


def widened(array: Any) -> Any:
    """In the working type."""
    return array.astype(jnp.float64 if array.dtype == jnp.float64 else jnp.float32)


def looked_up(table: Any, ids: Any) -> Any:
    """`table[ids]`, and 0 for an id beyond it. Explicit sharding must be told that it is cut as `ids` are."""
    sharding = jax.typeof(ids).sharding
    hint = {"out_sharding": sharding} if any(sharding.spec) else {}
    return table.at[ids].get(mode="fill", fill_value=0, **hint)
