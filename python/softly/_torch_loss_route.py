"""Takes a loss on tensors along the cheapest way that shows PyTorch enough."""

from typing import Any

import torch

from softly import _core
from softly._frameworks import uncompiled
from softly._loss_calls import Call, Exchange, Loss, Step, evaluate, results
from softly._torch_loss_composed import check_arguments, composed
from softly._torch_loss_operators import forward, logits_gradient, save
from softly._torch_route import refuse_tangents


class SoftlyLoss(torch.autograd.Function):  # type: ignore[misc]
    """For autograd alone, which needs no trip through the dispatcher."""

    @staticmethod
    def forward(ctx: Any, logits: Any, call: Call, exchange: Exchange) -> tuple[Any, ...]:
        *outputs, state = evaluate(logits, call, exchange, Step(wants_results=True, wants_state=True))
        save(ctx, logits, call, state)
        ctx.is_shard = exchange is not None
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstreams: Any) -> tuple[Any, None, None]:
        if ctx.is_shard:
            _refuse_second_derivative("softly.distributed")
        return logits_gradient(ctx, upstreams), None, None


class SoftlyLossInPlace(torch.autograd.Function):  # type: ignore[misc]
    """Each write bumps the logits' version, so autograd notices if anything else still needs them."""

    @staticmethod
    def forward(ctx: Any, logits: Any, call: Loss, exchange: Exchange, scale: Any) -> tuple[Any, ...]:
        outputs = results(logits, call, exchange, scale)
        is_tensor = isinstance(scale, torch.Tensor)
        ctx.save_for_backward(logits.detach(), scale if is_tensor else None)
        ctx.scale, ctx.axis = None if is_tensor else scale, call.axis
        ctx.of_leaf = (logits if logits._base is None else logits._base).is_leaf
        return outputs

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> tuple[Any, None, None, None]:
        _refuse_second_derivative("inplace_gradient=True")
        gradient, scale = ctx.saved_tensors
        _core.rescale_loss_gradient(gradient, ctx.axis, ctx.scale if scale is None else scale, upstream)
        # A leaf would keep its own memory as its grad.
        return gradient.clone() if ctx.of_leaf else gradient, None, None, None


def route(logits: Any, call: Call, exchange: Exchange, gradient_scale: Any) -> tuple[Any, ...]:
    """The arguments are those of `results`."""
    if exchange is not None or gradient_scale is not None:
        return tuple(uncompiled(_route_eagerly)(logits, call, exchange, gradient_scale))
    recorded = _check_gradients(logits, call, None)
    if not torch.compiler.is_dynamo_compiling():
        if torch._C._are_functorch_transforms_active():
            check_arguments(logits, call)
            return composed(logits, call)
        if not _core.is_intercepted(logits, None, tuple(call)):
            return (
                tuple(SoftlyLoss.apply(logits, call, None)) if recorded else results(logits, call, None, None)
            )
    return forward(logits, call)[:-1]


def _route_eagerly(logits: Any, call: Call, exchange: Exchange, gradient_scale: Any) -> Any:
    """Neither a collective nor a gradient in place has an operator."""
    if _core.is_traced() or torch._C._are_functorch_transforms_active():
        what = "softly.distributed" if exchange is not None else "inplace_gradient=True"
        raise TypeError(f"logits is being traced or transformed; {what} runs only outside of that")
    if not _check_gradients(logits, call, gradient_scale):
        return results(logits, call, exchange, gradient_scale)
    if gradient_scale is None:
        return SoftlyLoss.apply(logits, call, exchange)
    return SoftlyLossInPlace.apply(logits, call, exchange, gradient_scale)


def _check_gradients(logits: Any, call: Call, gradient_scale: Any) -> bool:
    """Whether autograd records the call. A derivative that would be lost is refused."""
    named = zip((*call._fields, "gradient_scale"), (*call, gradient_scale), strict=True)
    others = {name: value for name, value in named if isinstance(value, torch.Tensor)}
    refuse_tangents({"logits": logits, **others})
    if not torch.is_grad_enabled():
        return False
    for name, tensor in others.items():
        if tensor.requires_grad:
            raise ValueError(f"{name} requires grad, and only logits has a gradient; pass {name}.detach()")
    return bool(logits.requires_grad)


def _refuse_second_derivative(what: str) -> None:
    if torch.is_grad_enabled():
        raise ValueError(f"create_graph is True; with {what} there is no second derivative")
