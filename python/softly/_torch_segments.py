"""The operators softly::segment and softly::group_segments, and when a call goes through them."""

from typing import Any

import torch

from softly import _core
from softly._torch_call import check_devices
from softly._torch_operators import library
from softly._torch_route import refuse_tangents


def route(operation: str, x: Any, offsets: Any, order: Any) -> Any:
    refuse_tangents({"x": x})
    recorded = x.requires_grad and torch.is_grad_enabled()
    if not recorded and not _is_watched(x, offsets, order):
        return _core.segment(operation, x, offsets, order, None)
    for name, array in ("offsets", offsets), ("order", order):
        if array is not None and not isinstance(array, torch.Tensor):
            raise TypeError(f"{name} is of type {type(array).__name__}; it must be a PyTorch tensor, as x is")
    return torch.ops.softly.segment(operation, x, offsets, order, None)


def route_grouping(index: Any, num_segments: int) -> Any:
    function = torch.ops.softly.group_segments if _is_watched(index) else _core.group_segments
    return function(index, num_segments)


def _is_watched(first: Any, *others: Any) -> bool:
    return torch.compiler.is_dynamo_compiling() or _core.is_intercepted(first, None, others)


def _fake_segment(operation: str, x: Any, offsets: Any, order: Any, upstream: Any) -> Any:
    check_devices("x", x, [("offsets", offsets), ("order", order)])
    per_segment = operation == "logsumexp" and upstream is None
    return x.new_empty((offsets.numel() - 1, *x.shape[1:]) if per_segment else x.shape)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.operation, x, offsets, order, upstream = inputs
    if upstream is not None:
        raise ValueError(
            "upstream is given; the operator has no gradient of a gradient, but softly's functions do"
        )
    ctx.save_for_backward(x if ctx.operation == "logsumexp" else output, offsets, order)


def _backward(ctx: Any, upstream: Any) -> tuple[Any, ...]:
    kept, offsets, order = ctx.saved_tensors
    gradient = _composed_gradient if torch.is_grad_enabled() else torch.ops.softly.segment
    return None, gradient(ctx.operation, kept, offsets, order, upstream), None, None, None


def _composed_gradient(operation: str, kept: Any, offsets: Any, order: Any, upstream: Any) -> Any:
    """In operations that have gradients themselves. An item that has no segment gets a spare one."""
    positions = torch.arange(len(kept), device=kept.device)
    index = (torch.searchsorted(offsets.contiguous(), positions, right=True) - 1).clamp(min=0)
    if order is not None:
        index = torch.zeros_like(index).index_put((order.clamp(0, max(len(kept) - 1, 0)),), index)
    if operation == "logsumexp":
        spare = upstream.new_zeros((1, *kept.shape[1:]))
        return route("softmax", kept, offsets, order) * torch.cat([upstream, spare])[index]
    y, dy = (tensor.to(torch.promote_types(kept.dtype, torch.float32)) for tensor in (kept, upstream))
    terms = y * dy if operation == "softmax" else dy
    total = terms.new_zeros((len(offsets), *y.shape[1:])).index_add(0, index, terms)[index]
    return (y * (dy - total) if operation == "softmax" else dy - y.exp() * total).to(kept.dtype)


def _fake_grouping(index: Any, num_segments: int) -> tuple[Any, Any]:
    return index.new_empty(num_segments + 1), index.new_empty(index.shape)


for _schema, _real, _fake in [
    (
        "segment(str operation, Tensor x, Tensor offsets, Tensor? order, Tensor? upstream) -> Tensor",
        _core.segment,
        _fake_segment,
    ),
    (
        "group_segments(Tensor index, SymInt num_segments) -> (Tensor, Tensor)",
        _core.group_segments,
        _fake_grouping,
    ),
]:
    _name = library.define(_schema, tags=torch.Tag.pt2_compliant_tag)
    library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"softly::{_name}", _fake, lib=library)
torch.library.register_autograd("softly::segment", _backward, setup_context=_setup_context, lib=library)
