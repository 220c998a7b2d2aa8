"""An op as XLA runs it: one custom call, for all the samples of a vmap and for each shard of a batch.

The arrays of a call here all have the rank of its leading one, so that their axes line up.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from softly import _core
from softly._jax import shards
from softly._jax.arrays import split
from softly._ops.op import Call, Op

# Each handler is registered under its op's name when a call first needs it.
_targets: set[str] = set()


def last_axis(call: Call, rank: int) -> tuple[int, ...]:
    return (rank - 1,)


def chosen_axis(call: Call, rank: int) -> tuple[int, ...]:
    return (call["axis"],)


class Kernel(NamedTuple):
    """An op, and how its arrays lie along the batch.

    Attributes:
        leads: The first of these that a call has gives its shape.
        whole_axes: Takes a call and its rank, and gives the axes that are no part of the batch.
        dropped: The arrays and results that lack those axes in their middle.
        shared: The arrays that have no axis of the batch, and so cannot differ between the rows of a call.
        large: The arrays that are better broadcast by the kernel than copied.
        sums: The results that are summed along the axes of the batch that they lack.
        samples_axis: Where the samples of a vmap can join the batch.
    """

    op: Op
    leads: tuple[str, ...]
    whole_axes: Callable[[Call, int], tuple[int, ...]] = last_axis
    dropped: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()
    large: tuple[str, ...] = ()
    sums: tuple[str, ...] = ()
    samples_axis: int = 0

    def __call__(self, call: Call) -> Call:
        """The results that the call asks for, by name. They have no derivatives."""
        settings, arrays = split(call)
        run = jax.custom_batching.custom_vmap(lambda arrays: self._on_shards(settings, arrays))
        run.def_vmap(functools.partial(self._on_samples, settings))
        return run(shards.varying_alike(arrays))  # type: ignore[no-any-return]

    def _on_samples(
        self, settings: Call, size: int, are_mapped: list[Call], arrays: Call
    ) -> tuple[Call, Call]:
        mapped = {name: array for name, array in arrays.items() if are_mapped[0][name]}
        if any(name in self.shared for name in mapped):
            results = jax.lax.map(lambda sample: self(settings | arrays | sample), mapped)
            return results, dict.fromkeys(results, True)

        call = settings | arrays
        for name in arrays.keys() - self.shared:
            array = mapped[name] if name in mapped else arrays[name][None]
            if name not in self.large or settings.get(f"wants_{name}"):
                array = jnp.broadcast_to(array, (size, *array.shape[1:]))
            call[name] = jnp.moveaxis(array, 0, self.samples_axis)
        if "axis" in call:
            call["axis"] = jax.tree.map(lambda axis: axis + 1, call["axis"])
        results = {name: jnp.moveaxis(each, self.samples_axis, 0) for name, each in self(call).items()}
        return results, dict.fromkeys(results, True)

    def _on_shards(self, settings: Call, arrays: Call) -> Call:
        call = settings | arrays
        shape = next(arrays[name].shape for name in self.leads if name in arrays)
        whole = self.whole_axes(call, len(shape))

        def batch_axes(name: str, array: Any) -> shards.Axes:
            axes = [d for d in range(len(shape)) if name not in self.dropped or d not in whole]
            found = [
                d if name not in self.shared and d not in whole and extent == shape[d] > 1 else None
                for d, extent in zip(axes, array.shape, strict=False)
            ]
            return (*found, *[None] * (array.ndim - len(found)))

        results = _core.transcribe(self.op, call)[2]
        cut = shards.Cut(
            shape,
            {name: batch_axes(name, array) for name, array in arrays.items()},
            {name: batch_axes(name, result) for name, result in results.items()},
            self.sums,
        )
        return cut.run(lambda arrays: self._custom_call(settings | arrays), arrays)

    def _custom_call(self, call: Call) -> Call:
        words, operands, results, on_cpu, on_cuda = _core.transcribe(self.op, call)
        target = f"softly_{_core.version}_{self.op.name}"
        if target not in _targets:
            jax.ffi.register_ffi_target(target, on_cpu, platform="cpu")
            jax.ffi.register_ffi_target(target, on_cuda, platform="CUDA")
            _targets.add(target)
        run = jax.ffi.ffi_call(target, list(results.values()))
        made = dict(zip(results, run(*operands, transcript=np.frombuffer(words, np.int64)), strict=True))
        return shards.varying_alike(made, operands[0])
