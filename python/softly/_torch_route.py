"""Takes a call that PyTorch has to see along the cheapest way that shows it enough."""

from typing import Any

import torch
from torch.autograd import forward_ad

from softly import _core
from softly._torch_call import TENSOR_COUNT, Call, make_call
from softly._torch_operators import backward, check_differentiable, compute, forward, save, with_batch_axis

_NAMES = ("x", "out", *Call._fields[:TENSOR_COUNT])


class Softly(torch.autograd.Function):  # type: ignore[misc]
    """For autograd alone, which needs no trip through the dispatcher."""

    @staticmethod
    def forward(ctx: Any, x: Any, *arguments: Any) -> Any:
        result = compute(x, Call(*arguments))
        save(ctx, (x, *arguments), result)
        return result

    backward = staticmethod(backward)


class SoftlyTransformed(torch.autograd.Function):  # type: ignore[misc]
    """For torch.func, which cannot differentiate an operator by its registered rule."""

    @staticmethod
    def forward(*inputs: Any) -> Any:
        return forward(*inputs)

    @staticmethod
    def vmap(info: Any, in_dims: tuple[Any, ...], *inputs: Any) -> tuple[Any, int]:
        return SoftlyTransformed.apply(*with_batch_axis(info.batch_size, in_dims, *inputs)), 0

    setup_context = staticmethod(save)
    backward = staticmethod(backward)


def route(
    operation: str,
    x: Any,
    axis: Any,
    out: Any,
    dtype: Any,
    empty: str | None,
    backend: str | None,
    keepdims: bool,
    options: tuple[Any, ...],
) -> Any:
    """The arguments are those of `_core.run`."""
    if dtype is None and out is None and _autocast_widens(x):
        dtype = torch.float32
    call = make_call(operation, _listed(axis, x.dim()), keepdims, dtype, empty, options)
    tensors = {
        name: value
        for name, value in zip(_NAMES, (x, out, *call[:TENSOR_COUNT]), strict=True)
        if isinstance(value, torch.Tensor)
    }
    recorded = _check_gradients(tensors)
    compiling = torch.compiler.is_dynamo_compiling()
    intercepted = compiling or _core.is_intercepted(x, out, options)
    if not recorded and not intercepted:
        return _core.run(operation, x, axis, out, dtype, empty, backend, keepdims, options)
    if backend is not None and backend != x.device.type:
        raise ValueError(
            f"backend is {backend!r}; a call that PyTorch records runs where x is, "
            f"so it must be {x.device.type!r} or None"
        )
    if not intercepted:
        return Softly.apply(x, *call)

    if out is not None and dtype is None:
        call = call._replace(dtype=out.dtype)
    transformed = not compiling and torch._C._are_functorch_transforms_active()
    result = SoftlyTransformed.apply(x, *call) if transformed else forward(x, *call)
    if out is None:
        return result
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise ValueError(f"out is {_described(out)}; it must be {_described(result)}")
    return out.copy_(result)


def _autocast_widens(x: Any) -> bool:
    """PyTorch's own three operations give float32 under CUDA's autocast, and are left alone by the CPU's."""
    return bool(
        x.is_cuda and x.dtype in (torch.float16, torch.bfloat16) and torch.is_autocast_enabled("cuda")
    )


def _listed(axis: Any, rank: int) -> list[Any]:
    if axis is ... and rank > 1:
        raise TypeError(f"axis is missing; x has {rank} axes, so it must be given (None means all of them)")
    if axis is None or axis is ...:
        return list(range(rank))
    return list(axis) if isinstance(axis, tuple) else [axis]


def refuse_tangents(tensors: dict[str, Any]) -> None:
    for name, tensor in tensors.items() if forward_ad._current_level >= 0 else ():
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise ValueError(f"{name} has a forward-mode tangent; softly differentiates only in reverse mode")


def _check_gradients(tensors: dict[str, Any]) -> bool:
    """Whether autograd records the call. A derivative that would be lost is refused."""
    refuse_tangents(tensors)
    if not torch.is_grad_enabled():
        return False
    needing = [name for name, tensor in tensors.items() if tensor.requires_grad]
    for name in needing:
        if "out" in tensors:
            raise ValueError(
                f"{name} requires grad, and a call with out= has no gradient; use the result instead"
            )
        check_differentiable(name)
    return len(needing) > 0


def _described(tensor: Any) -> str:
    return f"{tensor.dtype} of shape {list(tensor.shape)} on {tensor.device}"
