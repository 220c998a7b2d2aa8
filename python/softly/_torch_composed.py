"""The gradients composed of differentiable operations, for when they are themselves to be differentiated."""

import math
from typing import Any

import torch

import softly
from softly._torch_call import Call


def composed_gradients(
    upstream: Any, out: Any, x: Any, x_dtype: Any, wants_bias: bool, wants_sink: bool, call: Call
) -> tuple[Any, Any, Any]:
    """The gradients of x, the bias and the sink. The arguments are those of the operator softly::gradient."""
    like = x if out is None else out
    wide = torch.promote_types(like.dtype, torch.float32)
    axes, per_row_shape = tuple(call.row_axes(like.dim())), call.kept_shape(like.shape)
    scale, softcap, bias, bias_scale, where, lengths, causal, window, query_start, sink = call.options()
    masks: Any = {"where": where, "lengths": lengths, "causal": causal, "window": window}
    masks["query_start"] = query_start
    logits: Any = {"scale": scale, "softcap": softcap, "bias": bias, "bias_scale": bias_scale, **masks}

    def per_row(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        for axis in sorted(axes) if 0 < value.dim() < like.dim() else ():
            value = value.unsqueeze(axis)
        return value.to(wide)

    # The softmax of zeros is positive just where the masks keep an element.
    zeros = torch.zeros((), dtype=torch.float32, device=like.device).expand(like.shape)
    kept = softly.softmax(zeros, axes, **masks) > 0

    # Each operation gives the logits `direct - p * total`, and so the sink `-p * total` with its own p.
    if call.operation == "logsumexp":
        p = softly.softmax(x, axes, dtype=wide, sink=sink, empty=call.empty, **logits)  # type: ignore[arg-type]
        direct, total = 0, -upstream.to(wide).reshape(per_row_shape)
    else:
        p = out.to(wide) if call.operation == "softmax" else out.to(wide).exp()
        direct = upstream.to(wide).where(kept, 0)
        direct = direct * p if call.operation == "softmax" else direct
        total = direct.sum_to_size(per_row_shape)
    logit_gradient = (direct - p * total).where(kept, 0)

    x_gradient = logit_gradient * per_row(scale)
    if softcap is not None:
        varies = kept & ~x.isinf()
        capped = torch.tanh(x.to(wide).where(varies, 0) * per_row(scale) / softcap)
        x_gradient = x_gradient * (1 - capped * capped).where(varies, 0)

    bias_gradient = sink_gradient = None
    if wants_bias:
        bias_gradient = (
            (logit_gradient * per_row(bias_scale)).sum_to_size(call.bias.shape).to(call.bias.dtype)
        )
    if wants_sink:
        own = per_row(sink)
        others = softly.logsumexp(x, axes, keepdims=True, dtype=wide, empty="zero", **logits)
        share = torch.sigmoid((own - others).where(own != -math.inf, -math.inf))
        sink_gradient = (-share * total).sum_to_size(own.shape).reshape(call.sink.shape).to(call.sink.dtype)
    return x_gradient.to(x_dtype), bias_gradient, sink_gradient
