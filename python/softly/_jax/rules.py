"""What a family tells JAX's route about each of its ops."""

from collections.abc import Collection
from typing import Any

import jax

from softly._jax.arrays import split
from softly._jax.kernel import Kernel
from softly._ops.op import Call


class Rules:
    """Values and first gradients come from the kernels. All other derivatives come from `tangents`."""

    # The arguments whose gradients `gradients` gives.
    differentiable: tuple[str, ...] = ()

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def accepted(self, call: Call) -> Call:
        """A user's call, with the arrays that only JAX has in a form that the binding knows."""
        return call

    def for_eager(self, call: Call) -> Call:
        """The same, with arrays for the numbers that change between calls, so that those compile nothing."""
        return call

    def check_traced(self, call: Call) -> None:
        """Refuses a user's call that a traced program cannot hold."""

    def lined_up(self, call: Call) -> Call:
        """The call as the kernel takes it: its arrays have one rank, and its axes count from the front."""
        return call

    def finished(self, call: Call, lined_up: Call, results: Call) -> Call:
        """The results of the user's call, in any shape."""
        return results

    def for_gradient(self, call: Call) -> Call:
        """The call as it runs if a gradient may follow."""
        return call

    def saved(self, call: Call, results: Call, moving: Collection[str]) -> Call:
        """What the next two need, for derivatives to the `moving` arguments."""
        return call | {"state": results.get("state")}

    def gradients(self, saved: Call, upstreams: Call, wanted: Collection[str]) -> Call:
        """Those of the `wanted` arguments, from the gradients of some of the results."""
        raise NotImplementedError

    def tangents(self, saved: Call, tangents: Call) -> Call:
        """Those of the results, from the tangents of some of the arguments."""
        arrays = split(saved)[1]
        moving = {name: arrays[name] for name in tangents}
        return jax.jvp(lambda moving: self.composed(saved | moving), (moving,), (tangents,))[1]  # type: ignore[no-any-return]

    def composed(self, call: Call) -> dict[str, Any]:
        """The results, from operations that have derivatives. Only `tangents` uses it."""
        raise NotImplementedError
