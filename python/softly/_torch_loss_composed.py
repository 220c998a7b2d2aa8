"""The losses composed of log_softmax and PyTorch's operations, for torch.func and for second derivatives."""

import math
from typing import Any

import numpy as np
import torch

import softly
from softly._loss_calls import Call, Loss, Stats, Step, run


def composed(logits: Any, call: Call) -> tuple[Any, ...]:
    logits = torch.atleast_1d(logits)
    return _cross_entropy(logits, call) if isinstance(call, Loss) else _token_stats(logits, call)


def check_arguments(logits: Any, call: Call) -> None:
    """The library refuses a bad shape, type or number, given stand-ins for the tensors."""

    def stand_in(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        dtype = "float32" if value.is_floating_point() else str(value.dtype).removeprefix("torch.")
        return np.broadcast_to(np.zeros((), dtype), value.shape)

    # With every id ignored, the loss reads none of its rows.
    hollow = type(call)(*map(stand_in, call))._replace(ignore_index=0)
    run(stand_in(logits), hollow, Step(wants_results=True))


def _cross_entropy(logits: Any, call: Loss) -> tuple[Any]:
    wide, axis = torch.promote_types(logits.dtype, torch.float32), call.axis % logits.dim()
    target = call.target.reshape([1 if d == axis else n for d, n in enumerate(logits.shape)])
    counted = target != call.ignore_index
    target, logits = target.where(counted, 0).long(), logits.where(counted, 0)
    options: Any = {"dtype": wide, "scale": call.scale, "softcap": call.softcap}
    logprobs = softly.log_softmax(logits, axis, **options)
    classes = logits.shape[axis]
    weight = logprobs.new_ones(classes) if call.weight is None else call.weight.to(wide)
    own_weight = weight.index_select(0, target.flatten()).reshape(target.shape)

    losses = -(1 - call.label_smoothing) * own_weight * logprobs.gather(axis, target)
    if call.label_smoothing > 0:
        weighted = (logprobs.movedim(axis, -1) * weight).sum(-1).unsqueeze(axis)
        losses = losses - call.label_smoothing / classes * weighted
    if call.z_loss > 0:
        losses = losses + call.z_loss * softly.logsumexp(logits, axis, keepdims=True, **options).square()
    losses = losses.where(counted, 0)
    if call.reduction != "mean":
        return (losses.sum() if call.reduction == "sum" else losses.reshape(call.target.shape),)
    divisor = own_weight.where(counted, 0).sum() if call.divisor is None else call.divisor
    return (losses.sum() / (divisor.reshape(()).to(wide) if isinstance(divisor, torch.Tensor) else divisor),)


def _token_stats(logits: Any, call: Stats) -> tuple[Any, Any, Any]:
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if call.softcap is not None:
        logits = logits.where(logits == -math.inf, call.softcap * torch.tanh(logits / call.softcap))
    temperature = call.temperature
    scale = 1 / (temperature.to(logits.dtype) if isinstance(temperature, torch.Tensor) else temperature)
    logprobs = softly.log_softmax(logits, scale=scale)
    tokens = call.tokens if call.tokens.dim() == logits.dim() else call.tokens.unsqueeze(-1)
    counted = tokens != call.ignore_index
    logprob = logprobs.gather(-1, tokens.where(counted, 0).long()).where(counted, 0)
    entropy = -(logprobs.exp() * logprobs.where(logprobs > -math.inf, 0)).sum(-1)
    return logprob.reshape(call.tokens.shape), entropy, softly.logsumexp(logits, -1, scale=scale)
