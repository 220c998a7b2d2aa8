"""The operators softly::forward and softly::gradient, with their rules for shapes, autograd and vmap."""

import itertools
from typing import Any

import torch

from softly import _core
from softly._torch_call import SCHEMA, TENSOR_COUNT, Call, check_devices
from softly._torch_composed import composed_gradients


def compute(x: Any, call: Call, out: Any = None) -> Any:
    operation, axis = call.operation, tuple(call.axis)
    return _core.run(operation, x, axis, out, call.dtype, call.empty, None, call.keepdims, call.options())


def _blank_result(x: Any, *arguments: Any) -> Any:
    """The real operators and their fakes make their results in one way, so that the strides agree."""
    call = Call(*arguments)
    dtype = call.dtype if x.element_size() == 2 and call.dtype == torch.float32 else x.dtype
    if call.operation != "logsumexp":
        return torch.empty_like(x, dtype=dtype)
    axes = call.row_axes(x.dim())
    shape = [extent for d, extent in enumerate(call.kept_shape(x.shape)) if call.keepdims or d not in axes]
    return x.new_empty(shape, dtype=dtype)


def _fake_forward(x: Any, *arguments: Any) -> Any:
    check_devices("x", x, zip(Call._fields[:TENSOR_COUNT], arguments, strict=False))
    Call(*arguments).check_axis(x.dim())
    return _blank_result(x, *arguments)


def _forward(x: Any, *arguments: Any) -> Any:
    return compute(x, Call(*arguments), _blank_result(x, *arguments))


def _blank_gradients(
    upstream: Any, out: Any, x: Any, x_dtype: Any, wants_bias: bool, wants_sink: bool, *arguments: Any
) -> tuple[Any, Any, Any]:
    """An operator cannot return None, so a gradient that is not wanted is empty."""
    bias, sink = arguments[:2]
    return (
        torch.empty_like(x if out is None else out, dtype=x_dtype),
        bias.new_empty(bias.shape) if wants_bias else upstream.new_empty(0),
        sink.new_empty(sink.shape) if wants_sink else upstream.new_empty(0),
    )


def _gradient(
    upstream: Any, out: Any, x: Any, x_dtype: Any, wants_bias: bool, wants_sink: bool, *arguments: Any
) -> tuple[Any, Any, Any]:
    call = Call(*arguments)
    blanks = _blank_gradients(upstream, out, x, x_dtype, wants_bias, wants_sink, *arguments)
    written = (blanks[0], blanks[1] if wants_bias else None, blanks[2] if wants_sink else None)
    _core.gradient(call.operation, tuple(call.axis), call.empty, call.options(), x, out, upstream, *written)
    return blanks


def check_differentiable(name: str) -> None:
    if name not in ("x", "bias", "sink"):
        raise ValueError(
            f"{name} requires grad, and only x, bias and sink have gradients; "
            f"pass {name}.detach(), or multiply by it beforehand"
        )


def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    """Keeps only what the gradient reads. The result holds all that the bias and the sink did."""
    x, call = inputs[0], Call(*inputs[1:])
    reduces = call.operation == "logsumexp"
    forms_logits = reduces or (call.sink is not None and call.sink.requires_grad)
    ctx.x_dtype = x.dtype
    ctx.bias_format = None if call.bias is None else (call.bias.shape, call.bias.dtype)
    ctx.settings = call[TENSOR_COUNT:]
    ctx.save_for_backward(
        None if reduces else output,
        x if forms_logits or call.softcap is not None else None,
        call.bias if forms_logits else None,
        *call[1:TENSOR_COUNT],
    )


def backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
    # Inside vmap, a tensor does not show that it requires grad, so the call may not have been refused.
    for name in itertools.compress(Call._fields, ctx.needs_input_grad[1:]):
        check_differentiable(name)
    out, x, bias, *tensors = ctx.saved_tensors
    if bias is None and ctx.bias_format is not None:
        shape, dtype = ctx.bias_format
        bias = upstream.new_empty((), dtype=dtype).expand(shape)  # never read
    call = Call(bias, *tensors, *ctx.settings)
    _, wants_bias, wants_sink = ctx.needs_input_grad[:3]
    request = (upstream, out, x, ctx.x_dtype, wants_bias, wants_sink)
    if torch.is_grad_enabled() or torch._C._are_functorch_transforms_active():
        of_x, of_bias, of_sink = composed_gradients(*request, call)
    else:
        of_x, of_bias, of_sink = gradient(*request, *call)
    return of_x, of_bias if wants_bias else None, of_sink if wants_sink else None, *[None] * (len(call) - 2)


def with_batch_axis(size: int, in_dims: tuple[Any, ...], x: Any, *arguments: Any) -> tuple[Any, ...]:
    """The arguments of one call that does vmap's whole batch, along a new first axis."""
    call = Call(*arguments)
    x = x.expand(size, *x.shape) if in_dims[0] is None else x.movedim(in_dims[0], 0)
    rank = x.dim() - 1
    # The new axis would make both of these look right.
    call.check_axis(rank)
    if rank < 2 and (call.causal or call.window is not None):
        raise ValueError(
            f"causal or window is given for x of shape {x.shape[1:]}; it needs [..., queries, keys]"
        )

    changes: dict[str, Any] = {"axis": [axis + 1 for axis in call.row_axes(rank)]}
    for name, tensor, dim in zip(Call._fields[:TENSOR_COUNT], arguments, in_dims[1:], strict=False):
        if tensor is not None:
            tensor = tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)
            lines_up_at_the_end = name in ("bias", "where") or tensor.dim() == 1
            missing = x.dim() - tensor.dim() if lines_up_at_the_end else 0
            changes[name] = tensor[(slice(None), *[None] * missing)]
    return x, *call._replace(**changes)


def _forward_of_batch(info: Any, in_dims: tuple[Any, ...], *inputs: Any) -> tuple[Any, int]:
    return forward(*with_batch_axis(info.batch_size, in_dims, *inputs)), 0


library = torch.library.Library("softly", "DEF")
library.define(f"forward(Tensor x, {SCHEMA}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
library.define(
    "gradient(Tensor upstream, Tensor? out, Tensor? x, ScalarType x_dtype, bool wants_bias, bool wants_sink, "
    f"{SCHEMA}) -> (Tensor, Tensor, Tensor)",
    tags=torch.Tag.pt2_compliant_tag,
)
forward = torch.ops.softly.forward.default
gradient = torch.ops.softly.gradient.default

library.impl("forward", _forward, "CompositeExplicitAutograd")
library.impl("gradient", _gradient, "CompositeExplicitAutograd")
torch.library.register_fake(forward, _fake_forward, lib=library)
torch.library.register_fake(gradient, _blank_gradients, lib=library)
torch.library.register_autograd(forward, backward, setup_context=save, lib=library)
torch.library.register_vmap(forward, _forward_of_batch, lib=library)
