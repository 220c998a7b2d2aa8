"""Takes a user's call on JAX arrays to its kernel. An eager call is a small compiled program of its own."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from softly import _core
from softly._jax import derivatives
from softly._jax.arrays import WIDE, from_host, gpu_of, is_traced, split
from softly._jax.rules import Rules
from softly._ops.op import Call, Op

Results = tuple[Any, ...]

_ROUTES: dict[str, tuple[Rules, Callable[..., Results]]] = {}


def register(rules: Rules) -> None:
    op = rules.kernel.op

    def program(settings: tuple[tuple[str, Any], ...], arrays: Call) -> Results:
        call = dict(settings) | arrays
        lined_up = rules.lined_up(call)
        results = rules.finished(call, lined_up, derivatives.run(rules, lined_up))
        return tuple(
            declared
            and results[name].reshape(call[declared.like].shape if declared.shape is None else declared.shape)
            for name, declared in op.results(call).items()
        )

    program.__name__ = f"softly_{op.name}"
    _ROUTES[op.name] = rules, jax.jit(program, static_argnums=0)


def accepted(op: Op, call: Call) -> Call:
    """A user's call as the binding can read it."""
    call = _ROUTES[op.name][0].accepted(op.with_defaults(call))
    return {name: from_host(value) for name, value in call.items()}


def enter(op: Op, given: Call) -> Results:
    """The binding hands over every call whose first array is JAX's."""
    rules, program = _ROUTES[op.name]
    call = accepted(op, given)
    _core.check(op, call)
    first, is_eager = next(iter(call.values())), not is_traced(*call.values())
    if (backend := call.pop("backend", None)) is not None:
        if not is_eager:
            raise ValueError(
                f"backend is {backend!r}; a call that JAX traces runs where JAX puts it, so it must be None"
            )
        if backend != ("cpu" if gpu_of(first) is None else "cuda"):
            return _staged(op, call | {"backend": backend})

    settings, arrays = split(rules.for_eager(call) if is_eager else call)
    try:
        results = program(tuple(settings.items()), arrays)
        if is_traced(*results):
            rules.check_traced(given)
        elif gpu_of(first) is None:
            jax.block_until_ready(
                results
            )  # the CPU refuses a bad id, and that must not wait for the results' use
    except jax.errors.JaxRuntimeError as error:
        _, is_refusal, message = str(error).partition("INVALID_ARGUMENT: ")
        if not is_refusal:
            raise
        raise ValueError(message) from None
    return results


def _staged(op: Op, call: Call) -> Results:
    """XLA knows nothing of another back end than the arrays' own, so those go there as NumPy's do."""
    _core.explain(op, call)  # refuses a GPU's arrays
    arrays = {name: np.asarray(array) for name, array in split(call)[1].items()}
    arrays |= {name: arrays[name].copy().view(np.int64)[..., 0] for name in WIDE if name in arrays}
    device = next(iter(call.values())).addressable_shards[0].device
    return jax.device_put(_core.run(op, call | arrays), device)  # type: ignore[no-any-return]
