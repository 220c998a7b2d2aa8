"""Runs a call on each device's part of the batch, in each of JAX's three ways to shard an array."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import NamedSharding, PartitionSpec

from softly._ops.op import Call

# For each axis of an array, the axis of the batch that it runs along, or None if it has to stay whole.
Axes = tuple[int | None, ...]
# The axes of the mesh over which each axis of the batch is cut.
Plan = dict[int | None, tuple[str, ...]]
Function = Callable[[Call], Call]


class Cut(NamedTuple):
    """Where a call's arrays may be cut. `sums` names the results to which every part of the batch adds."""

    shape: tuple[int, ...]
    arguments: dict[str, Axes]
    results: dict[str, Axes]
    sums: tuple[str, ...]

    def run(self, function: Function, arrays: Call) -> Call:
        shardings = {name: jax.typeof(array).sharding for name, array in arrays.items()}
        explicit = [sharding.mesh for sharding in shardings.values() if any(sharding.spec)]
        if not explicit:
            return self._by_the_compiler(function, arrays)
        mesh = explicit[0]
        plan = self._plan(mesh, shardings)
        specs = _specs(self.arguments, plan)
        on_shards = jax.shard_map(
            lambda arrays: self._on_shard(lambda own: self.run(function, own), plan, arrays),
            mesh=mesh,
            in_specs=(specs,),
            out_specs=_specs(self.results, plan),
            axis_names=set(mesh.explicit_axes),
            check_vma=False,
        )
        return on_shards({name: resharded(arrays[name], NamedSharding(mesh, specs[name])) for name in arrays})  # type: ignore[no-any-return]

    def _by_the_compiler(self, function: Function, arrays: Call) -> Call:
        def flat(function: Function) -> Callable[..., tuple[Any, ...]]:
            def on_tuples(*given: Any) -> tuple[Any, ...]:
                results = function(dict(zip(self.arguments, given, strict=True)))
                return tuple(results[name] for name in self.results)

            return on_tuples

        def partition(mesh: Any, given: Any, _: Any) -> tuple[Any, ...]:
            plan = self._plan(
                mesh, {name: each.sharding for name, each in zip(self.arguments, given, strict=True)}
            )
            results, arguments = (
                tuple(NamedSharding(mesh, spec) for spec in _specs(axes, plan).values())
                for axes in (self.results, self.arguments)
            )
            return mesh, flat(lambda arrays: self._on_shard(function, plan, arrays)), results, arguments

        partitioned = custom_partitioning(flat(function))
        partitioned.def_partition(
            partition, lambda *given: partition(*given)[2], sharding_rule=self._sharding_rule()
        )
        return dict(zip(self.results, partitioned(*(arrays[name] for name in self.arguments)), strict=True))

    def _plan(self, mesh: Any, shardings: Call) -> Plan:
        """The first array that is cut evenly along an axis of the batch decides for all."""
        plan: Plan = {}
        for name, axes in sorted(self.arguments.items(), key=lambda each: each[1].count(None)):
            for axis, entry in zip(axes, getattr(shardings[name], "spec", ()), strict=False):
                over = (entry,) if isinstance(entry, str) else tuple(entry or ())
                is_free = axis not in plan and not set(over) & set(itertools.chain(*plan.values()))
                if (
                    axis is not None
                    and over
                    and is_free
                    and self.shape[axis] % math.prod(mesh.shape[each] for each in over) == 0
                ):
                    plan[axis] = over
        return plan

    def _on_shard(self, function: Function, plan: Plan, arrays: Call) -> Call:
        results = function(arrays)
        for name in self.sums:
            if name in results:
                lacked = [over for axis, over in plan.items() if axis not in self.results[name]]
                results[name] = jax.lax.psum(results[name], tuple(itertools.chain(*lacked)))
        return results

    def _sharding_rule(self) -> str:
        """In the notation of einsum, with a letter of its own for each axis that stays whole."""
        whole = (f"w{number}" for number in itertools.count())
        return " -> ".join(
            ", ".join(" ".join(next(whole) if d is None else f"b{d}" for d in axes) for axes in side.values())
            for side in (self.arguments, self.results)
        )


def _specs(arrays: dict[str, Axes], plan: Plan) -> Call:
    return {name: PartitionSpec(*map(plan.get, axes)) for name, axes in arrays.items()}


def resharded(array: Any, sharding: Any) -> Any:
    """Under explicit sharding, in the type that has `sharding`."""
    if jax.typeof(array).sharding.spec == sharding.spec or not sharding.mesh.explicit_axes:
        return array
    return jax.sharding.reshard(array, sharding)


def varying_alike(arrays: Call, *others: Any) -> Call:
    """Inside shard_map, each array is made to vary over the axes over which any of these does."""
    varying = {name: _varying_axes(array) for name, array in arrays.items()}
    everywhere = frozenset().union(*varying.values(), *map(_varying_axes, others))
    return {name: _vary(array, tuple(everywhere - varying[name])) for name, array in arrays.items()}


def _varying_axes(array: Any) -> Any:
    kind = jax.typeof(array)
    return kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma


def _vary(array: Any, axes: tuple[str, ...]) -> Any:
    if not axes:
        return array
    return (
        jax.lax.pcast(array, axes, to="varying") if hasattr(jax.lax, "pcast") else jax.lax.pvary(array, axes)
    )
