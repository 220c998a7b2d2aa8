"""What the compiled module needs from JAX. It is imported with the first JAX array."""

from typing import Any

import jax


def _blank(like: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    return jax.numpy.empty(shape, dtype)


# A compiled function's output has a buffer of its own, on the device of its argument, and no host copy yet.
_compiled_blank = jax.jit(_blank, static_argnums=(1, 2), keep_unused=True)


def allocate(like: jax.Array, shape: tuple[int, ...], dtype: Any) -> Any:
    """An array that nothing has seen yet, so that it may still be written."""
    if dtype == "int64":  # JAX's own indices have 32 bits, unless 64 are enabled
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    # Each of these modes would otherwise trace the array, share its buffer or read it.
    with jax.core.eval_context(), jax.disable_jit(False), jax.debug_nans(False), jax.debug_infs(False):
        return _compiled_blank(like, shape, dtype)


def export(name: str, array: Any) -> Any:
    """A DLPack capsule of `array`, once JAX has finished computing it."""
    if isinstance(array, jax.core.Tracer):
        raise TypeError(f"{name} is a JAX tracer; it must be a concrete array, outside jit, grad and vmap")
    if array.is_deleted():
        raise ValueError(f"{name} has been deleted or donated; it must still hold its values")
    if (count := len(array.devices())) != 1:
        raise ValueError(f"{name} is sharded over {count} devices; it must be on one")
    return array.block_until_ready().__dlpack__()
