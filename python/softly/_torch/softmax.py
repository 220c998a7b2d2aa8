"""PyTorch's rules for softmax, log_softmax and logsumexp."""

import functools
import math
from collections.abc import Collection
from typing import Any

import torch

import softly
from softly._ops.op import Call
from softly._ops.softmax import LOGITS, MASKS, PER_ROW, SOFTMAX, SOFTMAX_GRADIENT, listed_axes, row_axes
from softly._torch.route import register, route
from softly._torch.rules import Batch, GradientRules, Results, Rules


class _Softmax(Rules):
    differentiable = ("x", "bias", "sink", "scale")
    differentiable_results = 1

    def prepared(self, call: Call) -> Call:
        """PyTorch's own three operations give float32 under CUDA's autocast. The CPU's leaves them alone."""
        x = call["x"]
        widens = torch.is_autocast_enabled("cuda") and x.is_cuda and x.element_size() == 2
        if widens and call["dtype"] is None and call.get("out") is None:
            return {**call, "dtype": torch.float32}
        return call

    def for_operator(self, call: Call) -> Call:
        out = call.get("out")
        dtype = out.dtype if call["dtype"] is None and isinstance(out, torch.Tensor) else call["dtype"]
        return {**call, "axis": listed_axes(call["axis"], call["x"].dim()), "dtype": dtype}

    def saved(self, call: Call, results: Results) -> Call:
        """Only what the gradient reads. The result holds all that the bias and the sink did."""
        bias = call.get("bias")
        saved = {**call, "out": results[0], "x_dtype": call["x"].dtype}
        if call["operation"] == "logsumexp":
            saved["out"] = None
        elif not (getattr(call.get("sink"), "requires_grad", False) or "keeps_all" in call):
            if call.get("softcap") is None and not getattr(call.get("scale"), "requires_grad", False):
                saved["x"] = None
            if bias is not None:
                saved["bias"], saved["bias_format"] = None, (bias.shape, bias.dtype)
        return saved

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        call, upstream = saved, upstreams[0]
        call["upstream"], call["wants_bias"], call["wants_sink"] = (
            upstream,
            "bias" in wanted,
            "sink" in wanted,
        )
        if "bias_format" in call:  # a stand-in, which is never read
            shape, dtype = call.pop("bias_format")
            call["bias"] = torch.empty((), dtype=dtype, device=upstream.device).expand(shape)
        of_x, of_bias, of_sink = route(SOFTMAX_GRADIENT, call)
        of_scale = _scale_gradient(SOFTMAX_GRADIENT.with_defaults(call)) if "scale" in wanted else None
        return {"x": of_x, "bias": of_bias, "sink": of_sink, "scale": of_scale}

    def batched(self, batch: Batch) -> Results | None:
        call = _batched(batch, batch.rank("x"))
        return None if call is None else batch.run(call)


class _Gradient(GradientRules):
    differentiable = ("upstream", "out", "x", "bias", "sink", "scale")
    differentiable_results = 3

    def for_operator(self, call: Call) -> Call:
        return {**call, "axis": listed_axes(call["axis"], _like_x(call).dim())}

    def batched(self, batch: Batch) -> Results | None:
        call = _batched(batch, batch.rank("x" if batch.call["out"] is None else "out"))
        if call is None:
            return None
        of_x, of_bias, of_sink = batch.run(call)
        return (
            of_x,
            of_bias.reshape(batch.each("bias").shape) if call["wants_bias"] else None,
            of_sink.reshape(batch.each("sink").shape) if call["wants_sink"] else None,
        )

    def composed(self, call: Call) -> Results:
        like, x, upstream = _like_x(call), call["x"], call["upstream"]
        wide = torch.promote_types(like.dtype, torch.float32)
        axes = tuple(row_axes(call["axis"], like.dim()))
        per_row_shape = [1 if d in axes else extent for d, extent in enumerate(like.shape)]
        logits = {name: call[name] for name in LOGITS}

        per_row = functools.partial(_on_rows, call)

        # The softmax of zeros is positive just where the masks keep an element.
        zeros = torch.zeros((), dtype=torch.float32, device=like.device).expand(like.shape)
        kept = softly.softmax(zeros, axes, **{name: call[name] for name in MASKS}) > 0

        # Each operation gives the logits `direct - p * total`, and so the sink `-p * total` with its own p.
        if call["operation"] == "logsumexp":
            p = softly.softmax(x, axes, dtype=wide, sink=call["sink"], empty=call["empty"], **logits)
            direct, total = 0, -upstream.to(wide).reshape(per_row_shape)
        else:
            p = like.to(wide) if call["operation"] == "softmax" else like.to(wide).exp()
            direct = upstream.to(wide).where(kept, 0)
            direct = direct * p if call["operation"] == "softmax" else direct
            total = direct.sum_to_size(per_row_shape)
        of_logits = (direct - p * total).where(kept, 0)

        of_x = of_logits * per_row(call["scale"])
        if call["softcap"] is not None:
            of_x = of_x * softcap_slope(
                x.to(wide).where(kept, math.inf), per_row(call["scale"]), call["softcap"]
            )
        of_bias = of_sink = None
        if call["wants_bias"]:
            bias = call["bias"]
            of_bias = (of_logits * per_row(call["bias_scale"])).sum_to_size(bias.shape).to(bias.dtype)
        if call["wants_sink"]:
            sink, own = call["sink"], per_row(call["sink"])
            others = softly.logsumexp(x, axes, keepdims=True, dtype=wide, empty="zero", **logits)
            share = torch.sigmoid((own - others).where(own != -math.inf, -math.inf))
            of_sink = (-share * total).sum_to_size(own.shape).reshape(sink.shape).to(sink.dtype)
        return of_x.to(call["x_dtype"]), of_bias, of_sink


def _on_rows(call: Call, value: Any) -> Any:
    """A per-row option, as it broadcasts against x in the working type."""
    if not isinstance(value, torch.Tensor):
        return value
    like = _like_x(call)
    for axis in sorted(row_axes(call["axis"], like.dim())) if 0 < value.dim() < like.dim() else ():
        value = value.unsqueeze(axis)
    return value.to(torch.promote_types(like.dtype, torch.float32))


def _scale_gradient(call: Call) -> Any:
    """The sum of dz * x * the cap's slope. x's own gradient has the scale in it, which may be 0."""
    x, scale = call["x"], _on_rows(call, call["scale"])
    if call["operation"] == "logsumexp":
        options = {name: call[name] for name in (*LOGITS, "sink", "empty")}
        axes = tuple(row_axes(call["axis"], x.dim()))
        of_logits = softly.softmax(x, axes, dtype=scale.dtype, **options) * _on_rows(call, call["upstream"])
    else:
        plain = {"scale": 1.0, "softcap": None, "x": None, "wants_bias": False, "wants_sink": False}
        of_logits = route(SOFTMAX_GRADIENT, call | plain | {"x_dtype": call["out"].dtype})[0]
    finite = x.nan_to_num(0, 0, 0).to(scale.dtype)
    if call["softcap"] is not None:
        finite = finite * softcap_slope(finite, scale, call["softcap"])
    return (of_logits * finite).sum_to_size(scale.shape).reshape(call["scale"].shape).to(call["scale"].dtype)


def softcap_slope(x: Any, scale: Any, softcap: float) -> Any:
    """The derivative of c * tanh(z / c) at z = x * scale. It is 0 at infinities, and so is its own."""
    finite = ~x.isinf()
    return (1 - torch.tanh(x.where(finite, 0) * scale / softcap).square()).where(finite, 0)


def _like_x(call: Call) -> Any:
    """The array of a gradient's call that has x's shape."""
    return call["x"] if call["out"] is None else call["out"]


def _batched(batch: Batch, rank: int) -> Call | None:
    """One call for samples of `rank` axes. None for a bad call that the new axis would make right."""
    call = batch.call
    reads_two_axes = call["causal"] or call["window"] is not None
    if (reads_two_axes and rank < 2) or not all(-rank <= axis < rank for axis in call["axis"]):
        return None
    return {
        **call,
        **{name: batch.each(name) for name in ("x", "out", "upstream") if name in call},
        **{name: batch.lined_up(name, rank) for name in ("bias", "where") if call[name] is not None},
        **{name: batch.per_row(name, rank) for name in PER_ROW},
        "axis": tuple(axis + 1 for axis in row_axes(call["axis"], rank)),
    }


register(_Softmax(SOFTMAX), "forward")
register(_Gradient(SOFTMAX_GRADIENT), "gradient", "(Tensor, Tensor, Tensor)")
