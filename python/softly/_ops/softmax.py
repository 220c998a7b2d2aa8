"""The ops of softmax, log_softmax and logsumexp."""

from typing import Any

from softly._ops.op import Call, Op, Result, shape_of

_OPTIONS = (
    "Tensor? bias, Tensor? sink, Tensor? scale, Tensor? bias_scale, Tensor? where, Tensor? lengths, "
    "Tensor? query_start, str operation, int[] axis, bool keepdims, ScalarType? dtype, str? empty, "
    "float? sink_number, float? scale_number, float? bias_scale_number, SymInt? lengths_number, "
    "SymInt? query_start_number, float? softcap, bool causal, SymInt? window"
)

MASKS = ("where", "lengths", "causal", "window", "query_start")
# The options that form the logits.
LOGITS = ("scale", "softcap", "bias", "bias_scale", *MASKS)
PER_ROW = ("scale", "bias_scale", "lengths", "query_start", "sink")

_DEFAULTS: Call = {
    "scale": 1.0,
    "softcap": None,
    "bias": None,
    "bias_scale": 1.0,
    "where": None,
    "lengths": None,
    "causal": False,
    "window": None,
    "query_start": None,
    "sink": None,
    "empty": None,
    "keepdims": False,
}


def listed_axes(axis: Any, rank: int) -> tuple[Any, ...]:
    """The `axis` argument as a tuple."""
    if axis is None or (axis is ... and rank <= 1):
        return tuple(range(rank))
    return axis if isinstance(axis, tuple) else (axis,)


def row_axes(axis: Any, rank: int) -> list[int]:
    """The axes that a row spans, counted from the front."""
    return [each % rank for each in listed_axes(axis, rank)] if rank else []


def _results(call: Call) -> dict[str, Result | None]:
    if call["operation"] != "logsumexp":
        return {"out": Result("x", dtype=call["dtype"])}
    shape = shape_of(call["x"])
    in_row = row_axes(call["axis"], len(shape))
    axes = [d for d in range(len(shape)) if call.get("keepdims") or d not in in_row]
    return {"out": Result("x", [1 if d in in_row else shape[d] for d in axes], call["dtype"], axes)}


def _gradient_results(call: Call) -> dict[str, Result | None]:
    return {
        "x_gradient": Result("x" if call["out"] is None else "out", dtype=call["x_dtype"]),
        "bias_gradient": Result("bias", call["bias"].shape) if call["wants_bias"] else None,
        "sink_gradient": Result("sink", call["sink"].shape) if call["wants_sink"] else None,
    }


SOFTMAX = Op(
    "softmax",
    _results,
    f"Tensor x, {_OPTIONS}",
    ("x", "operation", "axis", "out", "dtype", "backend"),
    _DEFAULTS,
)

# `out` is the result of SOFTMAX, and `upstream` its gradient. An array that is not read is None.
SOFTMAX_GRADIENT = Op(
    "softmax_gradient",
    _gradient_results,
    "Tensor upstream, Tensor? out, Tensor? x, ScalarType x_dtype, bool wants_bias, bool wants_sink, "
    + _OPTIONS,
    defaults=_DEFAULTS,
)
