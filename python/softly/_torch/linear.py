"""The ops of the losses from hidden states, and PyTorch's rules for them."""

import functools
from collections.abc import Collection
from typing import Any

import torch

from softly import _core
from softly._heads import passes
from softly._heads.passes import LEFT
from softly._heads.projection import padded
from softly._heads.schedule import choose_schedule
from softly._heads.scorers import LossScorer, Scorer, StatsScorer
from softly._heads.sizes import WANTED, sizes_of
from softly._ops.op import Call, Op, Result
from softly._torch import route
from softly._torch.rules import Results, Rules

_OPERANDS = ("hidden", "head", "head_bias")
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_PROJECTION = (
    "Tensor hidden, Tensor head, Tensor? head_bias, ScalarType dtype, ScalarType logits_dtype, "
    "SymInt? memory, bool of_hidden, bool of_head, bool of_bias"
)
_LOSS = (
    "Tensor target, str reduction, Tensor? weight, int ignore_index, float label_smoothing, float z_loss, "
    "float scale, float? softcap, Tensor? divisor, Scalar? divisor_number"
)
_STATS = "Tensor tokens, Tensor? temperature, Scalar? temperature_number, float? softcap, int ignore_index"


def completed(call: Call) -> Call:
    """Checks the operands, and adds the products' type under autocast, and the gradients to expect."""
    hidden, head, bias = (call[name] for name in _OPERANDS)
    given = {name: call[name] for name in _OPERANDS if name != "head_bias" or bias is not None}
    for name, tensor in given.items():
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{name} is of type {type(tensor).__name__}; it must be a PyTorch tensor")
        if tensor.dtype not in _FLOATS or tensor.layout != torch.strided:
            raise TypeError(
                f"{name} has type {tensor.dtype}; it must be a dense tensor of one of the four float types"
            )
        if tensor.device != hidden.device:
            raise ValueError(f"{name} is on {tensor.device}; it must be on hidden's device, {hidden.device}")
        if product_type(tensor) != product_type(hidden):
            raise TypeError(f"{name} has type {tensor.dtype}; it must have hidden's, {hidden.dtype}")
    if hidden.dim() == 0:
        raise ValueError("hidden has no axes; it must have shape [rows..., width]")
    if head.dim() != 2 or head.shape[1] != hidden.shape[-1]:
        raise ValueError(
            f"head has shape {list(head.shape)}; for hidden of shape {list(hidden.shape)} "
            f"it must have shape [classes, {hidden.shape[-1]}]"
        )
    if bias is not None and bias.shape != head.shape[:1]:
        raise ValueError(
            f"head_bias has shape {list(bias.shape)}; it must have shape [{len(head)}], one for each class"
        )

    dtype, logits_dtype, memory = product_type(hidden), call["logits_dtype"], call["memory"]
    working = torch.promote_types(dtype, torch.float32)
    if logits_dtype not in (None, dtype, working):
        raise ValueError(
            f"logits_dtype is {logits_dtype!r}; for {dtype} products it must be None or {working}"
        )
    if memory is not None and (not isinstance(memory, int) or isinstance(memory, bool)):
        raise TypeError(f"memory is {memory!r}; it must be an integer number of bytes, or None")
    if call["backend"] not in (None, hidden.device.type):
        raise ValueError(
            f"backend is {call['backend']!r}; the products run where hidden is, "
            f"so it must be {hidden.device.type!r} or None"
        )
    wanted = [torch.is_grad_enabled() and name in given and given[name].requires_grad for name in _OPERANDS]
    return {
        **call,
        "dtype": dtype,
        "logits_dtype": logits_dtype or dtype,
        **dict(zip(WANTED, wanted, strict=True)),
    }


def product_type(tensor: Any) -> Any:
    """The type that `F.linear` would take it in."""
    device = tensor.device.type
    is_cast = tensor.dtype != torch.float64 and device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_cast else tensor.dtype


def _compute_forward(kind: type[Scorer], call: Call, mode: str) -> Any:
    scorer = kind(call if "dtype" in call else completed(call))
    scorer.check()
    return passes.forward(scorer) if mode == "run" else passes.explain(scorer)


def _results(kind: type[Scorer], call: Call) -> dict[str, Result | None]:
    sizes = sizes_of(call, kind.skips_ignored)
    schedule = choose_schedule(sizes, call["memory"])
    rows, ids = call["hidden"].shape[:-1], call[kind.ids].shape
    shapes: Call = {"logprob": ids, "entropy": rows, "logsumexp": rows}
    if kind is LossScorer:
        shapes = {"loss": ids if call["reduction"] == "none" else ()}
    shapes |= dict.fromkeys(LEFT)
    if schedule == "by rows":
        sums = (sizes.rows, sizes.width), (sizes.classes, sizes.width), (1, sizes.classes)
        shapes |= {
            name: shape for name, shape, flag in zip(LEFT[2:], sums, WANTED, strict=True) if call[flag]
        }
    else:
        count = ids[-1] if kind is StatsScorer and len(ids) > len(rows) else 1
        shapes["state"] = sizes.rows, _core.loss_state_length(0) + count
    working = torch.promote_types(call["dtype"], torch.float32)
    results = {
        name: None if shape is None else Result("hidden", shape, working) for name, shape in shapes.items()
    }
    if schedule == "kept":
        shape = sizes.rows, padded(sizes.classes, call["hidden"])
        results["logits"] = Result("hidden", shape, call["logits_dtype"])
    return results


def _gradient_results(call: Call) -> dict[str, Result | None]:
    pairs = zip(_OPERANDS, WANTED, strict=True)
    return {name: Result(name, call[name].shape) if call[flag] else None for name, flag in pairs}


class _Forward(Rules):
    differentiable = _OPERANDS

    def __init__(self, op: Op, gradient_op: Op, upstreams: tuple[str, ...]) -> None:
        super().__init__(op)
        self.gradient_op, self.upstreams = gradient_op, upstreams

    def prepared(self, call: Call) -> Call:
        return completed(call)

    def saved(self, call: Call, results: Results) -> Call:
        return {**call, **dict(zip(LEFT, results[-len(LEFT) :], strict=True))}

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        saved |= dict(zip(self.upstreams, upstreams, strict=False))
        saved |= {flag: name in wanted for name, flag in zip(_OPERANDS, WANTED, strict=True)}
        run = route.eager if "shard" in saved else route.route
        return dict(zip(_OPERANDS, run(self.gradient_op, saved), strict=True))


class _Loss(_Forward):
    differentiable_results = 1


class _Stats(_Forward):
    differentiable_results = 3


class _Gradient(Rules):
    differentiable = (*_OPERANDS, *LossScorer.upstreams, *StatsScorer.upstreams)
    differentiable_results = 3

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        raise ValueError(
            f"{self.op.name} is being differentiated; a loss from hidden states has no second derivative, "
            "so form the logits for one"
        )


def _declare(name: str, kind: type[Scorer], rules: type[_Forward], options: str) -> Op:
    """Registers an op and its gradient's. A public function's values are in the order of `required`."""
    required = (*_OPERANDS, "logits_dtype", "memory", "backend", kind.ids, *kind.options)
    arguments = f"{_PROJECTION}, {options}"
    compute = functools.partial(_compute_forward, kind)
    op = Op(name, functools.partial(_results, kind), arguments, required, compute=compute)
    more = ", ".join(f"Tensor? {each}" for each in (*LEFT, *kind.upstreams))
    gradient_op = Op(
        f"{name}_gradient",
        _gradient_results,
        f"{arguments}, {more}",
        compute=lambda call, _: passes.backward(kind(call)),
    )
    results = ", ".join(["Tensor"] * (len(kind.upstreams) + len(LEFT)))
    route.register(rules(op, gradient_op, kind.upstreams), name, f"({results})")
    route.register(_Gradient(gradient_op), gradient_op.name, "(Tensor, Tensor, Tensor)")
    return op


CROSS_ENTROPY = _declare("linear_cross_entropy", LossScorer, _Loss, _LOSS)
TOKEN_STATS = _declare("linear_token_stats", StatsScorer, _Stats, _STATS)


def run(op: Op, values: tuple[Any, ...]) -> Results:
    """A public function's call."""
    call = op.call_of(values)
    if torch.compiler.is_dynamo_compiling():
        return route.compiled(op, call)
    return route.enter(op, call) if isinstance(values[0], torch.Tensor) else _core.call(op, values, {})
