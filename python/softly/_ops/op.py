"""What an op is, and how the public functions run one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from softly import _core, _frameworks
from softly._frameworks import TENSOR_ATTRIBUTE

# An op's arguments, by name, led by the array that chooses the framework and the device.
Call = dict[str, Any]


class Result(NamedTuple):
    """An array that an op makes, on the device of its arguments.

    Attributes:
        like: The argument that it takes after, in all that the other fields leave open.
        shape: Its extents. By default it has those of `like`, in the same order in memory.
        dtype: A framework's type, "float32", "int64", or "working" for float32 unless `like` has float64.
        axes: The axis of `like` whose place in memory each of its own takes. By default it is row-major.
    """

    like: str
    shape: Sequence[int] | None = None
    dtype: Any = None
    axes: Sequence[int] | None = None


class Op(NamedTuple):
    """One function of the binding, or one that is made of such in Python.

    Attributes:
        name: Its name in python/src/families.
        results: Gives a call's results in order, with None for one that the call does not ask for. A bad call
            may get any shapes, since the library then refuses it.
        arguments: Those that a compiled program can hold, in the syntax of PyTorch's schemas. An argument
            that is an array or a number stands twice, the second time with the suffix "_number".
        required: The arguments that a public function's call starts with. The options follow them.
        defaults: The options that a call may leave out, with the values that they then have.
        compute: For an op that the binding lacks. It takes a call, and "run", "check" or "explain".
    """

    name: str
    results: Callable[[Call], dict[str, Result | None]]
    arguments: str = ""
    required: tuple[str, ...] = ()
    defaults: Call = {}  # noqa: RUF012
    compute: Callable[[Call, str], Any] | None = None

    def call_of(self, values: tuple[Any, ...]) -> Call:
        """The call that has these values for the op's first arguments, and its defaults for the others."""
        return self.with_defaults(dict(zip((*self.required, *self.defaults), values, strict=False)))

    def with_defaults(self, call: Call) -> Call:
        return {**call, **self.defaults, **call}  # the call's first array stays in front


class Probe(NamedTuple):
    """Stands in for a call's first array. The binding hands the call to `receive`, and does not run it."""

    receive: Callable[[Op, Call], Any]
    array: Any


def shape_of(array: Any) -> tuple[int, ...]:
    """Beside a NumPy array, a list may stand for one."""
    return tuple(array.shape) if hasattr(array, "shape") else np.shape(array)


def run(op: Op, values: tuple[Any, ...], more: Call = {}) -> tuple[Any, ...]:  # noqa: B006
    """Gives the results of `op.call_of(values) | more`. The binding shows the call to PyTorch if need be.

    It makes no dict unless it has to, since one would take a quarter of a small call's time.
    """
    if hasattr(values[0], TENSOR_ATTRIBUTE) and _frameworks.is_dynamo_compiling():
        from softly._torch import route  # torch.compile cannot look inside the binding

        return route.compiled(op, {**op.call_of(values), **more})
    return _core.call(op, values, more)
