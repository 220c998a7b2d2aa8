"""Says how a call of any family would run."""

from types import EllipsisType
from typing import Any

import softly
from softly import _core
from softly._frameworks import JAX_ATTRIBUTE, Array, Axis
from softly._ops.op import Call, Op, Probe

_NOT_ON_ARRAYS = ("backends", "explain", "get_num_threads", "set_num_threads")


class _Explained(Exception):
    """Leaves the function that is being explained, with the text."""


def explain(
    x: Array, axis: Axis | EllipsisType = ..., *, operation: str = "softmax", **arguments: Any
) -> str:
    """Say how a call would run, without running it. The wording may change.

    Args:
        x: The call's first argument.
        axis: For an operation that has one. By default it is -1.
        operation: The name of any of softly's functions on arrays, such as "cross_entropy" or "sample".
        arguments: The call's other arguments, by name.
    """
    operations = [name for name in softly.__all__ if name[0].islower() and name not in _NOT_ON_ARRAYS]
    if operation not in operations:
        raise ValueError(f"operation is {operation!r}; it must be one of {', '.join(operations)}")
    if axis is not ... or operation == "logsumexp":
        arguments["axis"] = -1 if axis is ... else axis

    def stop(op: Op, call: Call) -> None:
        call = {**call, next(iter(call)): x}
        if hasattr(x, JAX_ATTRIBUTE) and not op.compute:
            from softly._jax.route import accepted

            call = accepted(op, call)
        raise _Explained(_core.explain(op, call))

    try:
        getattr(softly, operation)(Probe(stop, x), **arguments)
    except _Explained as explained:
        return str(explained)
    raise AssertionError(f"{operation} reached no op")
