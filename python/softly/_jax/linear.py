"""A linear function whose transpose is given too, which is how a kernel of gradients enters JAX.

JAX finds a gradient by transposing the forward derivative. A custom_vjp would skip that, and so have none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from softly._jax.shards import resharded
from softly._ops.op import Call


@dataclass(frozen=True, eq=False)
class Linear:
    """Both functions take the saved arrays first.

    Attributes:
        forward: Takes the arguments' tangents to those of all results.
        transposed: Takes the gradients of some results to those of all the arguments.
    """

    forward: Callable[[Call, Call], Call]
    transposed: Callable[[Call, Call], Call]

    def __call__(self, results: Call, saved: Call, tangents: Call) -> Call:
        """The results only lend their types to their tangents."""
        operands, tree = jax.tree.flatten((results, saved, tangents))
        return dict(zip(sorted(results), _primitive.bind(*operands, linear=self, tree=tree), strict=True))


def _forward(*operands: Any, linear: Linear, tree: Any) -> list[Any]:
    results, saved, tangents = tree.unflatten(operands)
    found = linear.forward(saved, tangents)
    return [resharded(found[name], jax.typeof(like).sharding) for name, like in results.items()]


def _types(*operands: Any, linear: Linear, tree: Any) -> list[Any]:
    return list(tree.unflatten(operands)[0].values())


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    filled = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(lambda *each: _forward(*each, **parameters), list(operands), filled)


def _transpose(gradients: Sequence[Any], *operands: Any, linear: Linear, tree: Any) -> list[Any]:
    results, saved, tangents = tree.unflatten(operands)
    upstreams = {
        name: each for name, each in zip(results, gradients, strict=True) if type(each) is not ad.Zero
    }
    found = linear.transposed(saved, upstreams) if upstreams else {}
    return [None] * (len(results) + len(saved)) + [
        resharded(found[name], tangent.aval.sharding) if found and ad.is_undefined_primal(tangent) else None
        for name, tangent in tangents.items()
    ]


def _batch(axis: Any, operands: Sequence[Any], dims: Sequence[Any], *, linear: Linear, tree: Any) -> Any:
    if all(dim is None for dim in dims):
        found = _primitive.bind(*operands, linear=linear, tree=tree)
        return found, [None] * len(found)
    (results, saved, tangents), (result_dims, saved_dims, tangent_dims) = map(
        tree.unflatten, (operands, dims)
    )

    def in_front(arrays: Call, dims: Call) -> Call:
        return {name: _samples_in_front(each, dims[name], axis) for name, each in arrays.items()}

    mapped = Linear(
        *(jax.vmap(function, (saved_dims, 0)) for function in (linear.forward, linear.transposed))
    )
    found = mapped(in_front(results, result_dims), saved, in_front(tangents, tangent_dims))
    return list(found.values()), [0] * len(found)


def _samples_in_front(array: Any, dim: int | None, axis: Any) -> Any:
    if dim is not None:
        return jnp.moveaxis(array, dim, 0)
    repeated = jnp.broadcast_to(array, (axis.size, *array.shape))
    if axis.explicit_mesh_axis is None:
        return repeated
    sharding = jax.typeof(repeated).sharding
    spec = jax.sharding.PartitionSpec(axis.explicit_mesh_axis, *sharding.spec[1:])
    return resharded(repeated, jax.sharding.NamedSharding(sharding.mesh, spec))


_primitive = Primitive("softly_tangent")
_primitive.multiple_results = True
_primitive.def_impl(_forward)
_primitive.def_abstract_eval(_types)
mlir.register_lowering(_primitive, mlir.lower_fun(_forward))
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.fancy_primitive_batchers[_primitive] = _batch
