"""The ops of the losses and divergences from hidden states, and PyTorch's rules for them."""

import functools
import numbers
from collections.abc import Collection
from typing import Any

import torch

from softly import _core
from softly._heads import passes
from softly._heads.projection import padded
from softly._heads.schedule import choose_schedule
from softly._heads.scorers import DivergenceScorer, LossScorer, Scorer, StatsScorer
from softly._heads.sides import LEFT, OPERANDS, SUMS, WANTED, Side, names_of
from softly._heads.sizes import sizes_of
from softly._ops.op import Call, Op, Result
from softly._torch import route
from softly._torch.rules import Results, Rules

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_DIVISOR = "Tensor? divisor, Scalar? divisor_number"
_TEMPERATURE = "Tensor? temperature, Scalar? temperature_number"
_LOSS = (
    "Tensor target, str reduction, Tensor? weight, int ignore_index, float label_smoothing, float z_loss, "
    f"float scale, float? softcap, {_DIVISOR}"
)
_STATS = f"Tensor tokens, {_TEMPERATURE}, float? softcap, int ignore_index"
_DIVERGENCE = (
    f"Tensor? counted, str kind, float beta, {_TEMPERATURE}, str reduction, {_DIVISOR}, "
    "float p_scale, float? p_softcap, float q_scale, float? q_softcap"
)


def completed(call: Call) -> Call:
    """Checks the operands, and adds the products' type under autocast, and the gradients to expect."""
    prefixes = DivergenceScorer.prefixes if "kind" in call else Scorer.prefixes
    sides = [Side(call, prefix) for prefix in prefixes]
    for side in sides:
        _check_operands(side, sides[0])
    dtype = product_type(sides[0]["hidden"])
    dtype = torch.promote_types(dtype, product_type(sides[-1]["hidden"]))
    device, logits_dtype, memory = sides[0]["hidden"].device.type, call["logits_dtype"], call["memory"]
    working = torch.promote_types(dtype, torch.float32)
    if logits_dtype not in (None, dtype, working):
        raise ValueError(
            f"logits_dtype is {logits_dtype!r}; for {dtype} products it must be None or {working}"
        )
    if memory is not None and (not isinstance(memory, numbers.Integral) or isinstance(memory, bool)):
        raise TypeError(f"memory is {memory!r}; it must be an integer number of bytes, or None")
    if call["backend"] not in (None, device):
        raise ValueError(
            f"backend is {call['backend']!r}; the products run where the hidden states are, "
            f"so it must be {device!r} or None"
        )
    wanted = {
        flag: torch.is_grad_enabled() and call[name] is not None and call[name].requires_grad
        for name, flag in zip(names_of(prefixes, OPERANDS), names_of(prefixes, WANTED), strict=True)
    }
    memory = None if memory is None else int(memory)
    return {**call, "dtype": dtype, "logits_dtype": logits_dtype or dtype, "memory": memory, **wanted}


def _check_operands(side: Side, first: Side) -> None:
    hidden, head, bias = (side[name] for name in OPERANDS)
    own, leader = side.prefix, first.prefix
    for name in OPERANDS[: 2 if bias is None else 3]:
        tensor = side[name]
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{own}{name} is of type {type(tensor).__name__}; it must be a PyTorch tensor")
        if tensor.dtype not in _FLOATS or tensor.layout != torch.strided:
            raise TypeError(f"{own}{name} has type {tensor.dtype}; it must be a dense tensor of a float type")
        if tensor.device != (device := first["hidden"].device):
            raise ValueError(
                f"{own}{name} is on {tensor.device}; it must be on {leader}hidden's device, {device}"
            )
        if product_type(tensor) != product_type(hidden):
            raise TypeError(
                f"{own}{name} has type {tensor.dtype}; it must have {own}hidden's, {hidden.dtype}"
            )
    if hidden.dim() == 0:
        raise ValueError(f"{own}hidden has no axes; it must have shape [rows..., width]")
    if head.dim() != 2 or head.shape[1] != hidden.shape[-1]:
        raise ValueError(
            f"{own}head has shape {list(head.shape)}; for {own}hidden of shape {list(hidden.shape)} "
            f"it must have shape [classes, {hidden.shape[-1]}]"
        )
    if bias is not None and bias.shape != head.shape[:1]:
        raise ValueError(f"{own}head_bias has shape {list(bias.shape)}; it must have shape [{len(head)}]")
    for name, what in (("hidden", "rows"), ("head", "classes")):
        if side[name].shape[:-1] != first[name].shape[:-1]:
            raise ValueError(
                f"{own}{name} has shape {list(side[name].shape)}; it must have the {what} of {leader}{name}, "
                f"{list(first[name].shape[:-1])}"
            )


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
    scorer = kind(call)
    sizes = sizes_of(scorer, scorer.may_skip())
    schedule, like = choose_schedule(sizes, call["memory"]), f"{kind.prefixes[0]}hidden"
    state = None if schedule == "by rows" else (sizes.rows, scorer.state_length())
    shapes = scorer.result_shapes() | {"state": state}
    results = {
        name: None if shape is None else Result(like, shape, scorer.working) for name, shape in shapes.items()
    }
    for side in scorer.sides:
        kept = Result(like, (sizes.rows, padded(sizes.classes, scorer.hidden)), call["logits_dtype"])
        results[f"{side.prefix}logits"] = kept if schedule == "kept" else None
        for name, shape in zip(SUMS, side.sums_shapes(sizes.classes), strict=True):
            is_left = shape is not None and schedule == "by rows"
            results[side.prefix + name] = Result(like, shape, scorer.working) if is_left else None
    return results


def _gradient_results(kind: type[Scorer], call: Call) -> dict[str, Result | None]:
    pairs = zip(names_of(kind.prefixes, OPERANDS), names_of(kind.prefixes, WANTED), strict=True)
    return {name: Result(name, call[name].shape) if call[flag] else None for name, flag in pairs}


class _Forward(Rules):
    def __init__(self, op: Op, gradient_op: Op, kind: type[Scorer]) -> None:
        super().__init__(op)
        self.gradient_op, self.kind = gradient_op, kind
        self.differentiable = names_of(kind.prefixes, OPERANDS)
        self.differentiable_results = len(kind.upstreams)

    def prepared(self, call: Call) -> Call:
        return completed(call)

    def saved(self, call: Call, results: Results) -> Call:
        names = ("state", *names_of(self.kind.prefixes, LEFT))
        return {**call, **dict(zip(names, results[self.differentiable_results :], strict=True))}

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        saved |= dict(zip(self.kind.upstreams, upstreams, strict=False))
        flags = names_of(self.kind.prefixes, WANTED)
        saved |= {flag: name in wanted for name, flag in zip(self.differentiable, flags, strict=True)}
        run = route.eager if "shard" in saved else route.route
        return dict(zip(self.differentiable, run(self.gradient_op, saved), strict=True))

    def tangents(self, call: Call, results: Results, moving: Call) -> Results:
        raise route.no_tangent(next(iter(moving)))


class _Gradient(Rules):
    def __init__(self, op: Op, kind: type[Scorer]) -> None:
        super().__init__(op)
        operands = names_of(kind.prefixes, OPERANDS)
        self.differentiable, self.differentiable_results = (*operands, *kind.upstreams), len(operands)

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        raise ValueError(
            f"{self.op.name} is being differentiated; a loss from hidden states has no second derivative, "
            "so form the logits for one"
        )


def _declare(name: str, kind: type[Scorer], options: str) -> Op:
    """Registers an op and its gradient's. A public function's values are in the order of `required`."""
    operands, left = names_of(kind.prefixes, OPERANDS), ("state", *names_of(kind.prefixes, LEFT))
    required = (*operands, "logits_dtype", "memory", "backend", kind.ids, *kind.options)
    arguments = ", ".join(
        [
            *(f"Tensor{'?' * each.endswith('bias')} {each}" for each in operands),
            "ScalarType dtype, ScalarType logits_dtype, SymInt? memory",
            *(f"bool {flag}" for flag in names_of(kind.prefixes, WANTED)),
            options,
        ]
    )
    compute = functools.partial(_compute_forward, kind)
    op = Op(name, functools.partial(_results, kind), arguments, required, compute=compute)
    gradient_op = Op(
        f"{name}_gradient",
        functools.partial(_gradient_results, kind),
        ", ".join([arguments, *(f"Tensor? {each}" for each in (*left, *kind.upstreams))]),
        compute=lambda call, _: passes.backward(kind(call)),
    )
    for rules, count in (
        (_Forward(op, gradient_op, kind), len(kind.upstreams) + len(left)),
        (_Gradient(gradient_op, kind), len(operands)),
    ):
        route.register(rules, rules.op.name, f"({', '.join(['Tensor'] * count)})")
    return op


CROSS_ENTROPY = _declare("linear_cross_entropy", LossScorer, _LOSS)
TOKEN_STATS = _declare("linear_token_stats", StatsScorer, _STATS)
DIVERGENCE = _declare("linear_divergence", DivergenceScorer, _DIVERGENCE)


def run(op: Op, values: tuple[Any, ...]) -> Results:
    """A public function's call."""
    call = op.call_of(values)
    if torch.compiler.is_dynamo_compiling():
        return route.compiled(op, call)
    return route.enter(op, call) if isinstance(values[0], torch.Tensor) else _core.call(op, values, {})
