"""The operators softly::cross_entropy and softly::token_stats, and their gradients."""

from collections.abc import Sequence
from typing import Any

import torch

from softly import _core
from softly._loss_calls import Call, Loss, Stats, Step, array_count, run
from softly._torch_call import check_axis, check_devices
from softly._torch_loss_composed import composed
from softly._torch_operators import library

# An operator's argument has one type, so the array that may be a number takes two.
_COMMON = "float? softcap, int ignore_index, int vocab_start, int? vocab_size"
_LOSS = (
    "Tensor target, Tensor? weight, Tensor? divisor, Scalar? divisor_number, int axis, str reduction, "
    f"float label_smoothing, float z_loss, float scale, {_COMMON}"
)
_STATS = f"Tensor tokens, Tensor? temperature, Scalar? temperature_number, {_COMMON}"


def forward(logits: Any, call: Call) -> tuple[Any, ...]:
    """The results, and then the state."""
    operator = torch.ops.softly.cross_entropy if isinstance(call, Loss) else torch.ops.softly.token_stats
    return tuple(operator(logits, *_flat(call)))


def save(ctx: Any, logits: Any, call: Call, state: Any) -> None:
    flat, tensor_count = _flat(call), array_count(type(call))
    ctx.kind, ctx.settings = type(call), flat[tensor_count:]
    ctx.save_for_backward(logits, state, *flat[:tensor_count])
    ctx.set_materialize_grads(False)


def logits_gradient(ctx: Any, upstreams: Sequence[Any]) -> Any:
    """From what `save` kept, and the gradient of each result, which may be None."""
    if all(upstream is None for upstream in upstreams):
        return None
    logits, state, *tensors = ctx.saved_tensors
    if not torch.is_grad_enabled():
        operators = torch.ops.softly
        operator = operators.cross_entropy_gradient if ctx.kind is Loss else operators.token_stats_gradient
        return operator(logits, state, *upstreams, *tensors, *ctx.settings)
    logits = logits.view_as(logits)  # so that the hooks of the caller's tensor do not run twice
    results = composed(logits, _unflat(ctx.kind, (*tensors, *ctx.settings)))
    used = [pair for pair in zip(results, upstreams, strict=True) if pair[1] is not None]
    outputs, gradients = zip(*used, strict=True)
    return torch.autograd.grad(outputs, logits, gradients, create_graph=True)[0]


def _flat(call: Call) -> tuple[Any, ...]:
    fields, last = tuple(call), array_count(type(call)) - 1
    pair = (fields[last], None) if isinstance(fields[last], torch.Tensor) else (None, fields[last])
    return *fields[:last], *pair, *fields[last + 1 :]


def _unflat(kind: type[Call], flat: Sequence[Any]) -> Call:
    last = array_count(kind) - 1
    either = flat[last + 1] if flat[last] is None else flat[last]
    return kind._make((*flat[:last], either, *flat[last + 2 :]))


def _fake_forward(logits: Any, call: Call) -> tuple[Any, ...]:
    check_devices("logits", logits, zip(call._fields, call, strict=True))
    ids, shape = call[0], list(logits.shape) or [1]
    axis = call.axis if isinstance(call, Loss) else -1
    check_axis(axis, "logits", logits.dim())
    rows = [extent for d, extent in enumerate(shape) if d != axis % len(shape)]
    if isinstance(call, Loss):
        shapes, count = [ids.shape if call.reduction == "none" else []], 1
    else:
        shapes, count = [ids.shape, rows, rows], ids.shape[-1] if ids.dim() > len(rows) else 1
    state = [*rows, _core.loss_state_length(0) + count]
    dtype = torch.promote_types(logits.dtype, torch.float32)
    return tuple(logits.new_empty(each, dtype=dtype) for each in (*shapes, state))


def _register(name: str, kind: type[Call], schema: str, results: Sequence[str]) -> None:
    def real_forward(logits: Any, *flat: Any) -> tuple[Any, ...]:
        return run(logits, _unflat(kind, flat), Step(wants_results=True, wants_state=True))

    def fake_forward(logits: Any, *flat: Any) -> tuple[Any, ...]:
        return _fake_forward(logits, _unflat(kind, flat))

    def real_gradient(logits: Any, state: Any, *rest: Any) -> Any:
        step = Step(state=state, gradient=torch.empty_like(logits), upstreams=rest[: len(results)])
        run(logits, _unflat(kind, rest[len(results) :]), step)
        return step.gradient

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.mark_non_differentiable(output[-1])
        save(ctx, inputs[0], _unflat(kind, inputs[1:]), output[-1])

    def backward(ctx: Any, *upstreams: Any) -> tuple[Any, ...]:
        return logits_gradient(ctx, upstreams[:-1]), *[None] * (len(kind._fields) + 1)

    upstreams = ", ".join(f"Tensor? {result}_gradient" for result in results)
    outputs = ", ".join(f"Tensor {output}" for output in (*results, "state"))
    tags = torch.Tag.pt2_compliant_tag
    library.define(f"{name}(Tensor logits, {schema}) -> ({outputs})", tags=tags)
    library.define(
        f"{name}_gradient(Tensor logits, Tensor state, {upstreams}, {schema}) -> Tensor", tags=tags
    )
    library.impl(name, real_forward, "CompositeExplicitAutograd")
    library.impl(f"{name}_gradient", real_gradient, "CompositeExplicitAutograd")
    torch.library.register_fake(f"softly::{name}", fake_forward, lib=library)
    torch.library.register_fake(f"softly::{name}_gradient", lambda x, *_: torch.empty_like(x), lib=library)
    torch.library.register_autograd(f"softly::{name}", backward, setup_context=setup_context, lib=library)


_register("cross_entropy", Loss, _LOSS, ["loss"])
_register("token_stats", Stats, _STATS, ["logprob", "entropy", "logsumexp"])
