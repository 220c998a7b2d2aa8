"""Takes a call on tensors to the binding, along the cheapest way that shows PyTorch all it has to see.

Every way ends in the same op, so values, special values and errors cannot differ between them.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from softly import _core
from softly._ops.op import Call, Op
from softly._torch import private
from softly._torch.operators import Operator
from softly._torch.rules import Batch, Results, Rules

_RULES: dict[str, Rules] = {}


def register(rules: Rules, operator: str, returns: str = "Tensor") -> None:
    """Routes the op's calls by `rules`. Tracers see it as softly::`operator`, which returns `returns`."""
    _RULES[rules.op.name] = rules
    rules.operator = made = Operator(rules, operator, returns)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        _save(
            ctx, rules, made.call_of(inputs), made.names, output if isinstance(output, tuple) else (output,)
        )

    def vmap(info: Any, in_dims: Sequence[Any], *inputs: Any) -> Any:
        dims = dict(zip(made.names, in_dims, strict=False))
        results, out_dims = _map(rules, made, made.call_of(inputs), info.batch_size, dims)
        return made.output_of(results), out_dims if len(results) > 1 else out_dims[0]

    made.register(setup_context, _backward, vmap)


# The binding starts every eager call, and hands it to one of these three if PyTorch may have to see it.


def enter(op: Op, call: Call) -> Results:
    """For a user's call that is intercepted, or that autocast may change."""
    call = _RULES[op.name].prepared(call)
    if _core.is_intercepted(call):
        check(op, call)
    return route(op, call)


def dispatch(op: Op, call: Call, tensors: Call) -> Results:
    """For any other call that is intercepted."""
    is_transformed = private.is_transforming() or has_tangents(tensors)
    return _dispatch(_RULES[op.name], op.with_defaults(call), tensors, is_transformed)


def record(op: Op, call: Call, tensors: Call, rules: Rules | None = None) -> Results:
    """For a call that only autograd may have to see, which needs no trip through the dispatcher."""
    rules = rules or _RULES[op.name]
    if not is_recorded(rules, tensors):
        return _core.run(op, call)
    _refuse_other_backend(call, tensors)
    return _apply_recorded((rules, call, tensors), *tensors.values())  # type: ignore[no-any-return]


def route(op: Op, call: Call) -> Results:
    """Runs a call that a rule derives from a user's, such as its gradient."""
    if torch.compiler.is_dynamo_compiling():  # as compiled autograd does
        return _dispatch(_RULES[op.name], op.with_defaults(call), tensors_of(call), False)
    return _core.route(op, call)


def compiled(op: Op, call: Call) -> Results:
    """A user's call as torch.compile traces it. One that no operator can hold ends the graph."""
    rules = _RULES[op.name]
    if rules.operator.has_tensors(call):
        prepared = rules.prepared(
            call | {name: as_changing(call, name) for name in rules.operator.paired if name in call}
        )
        if rules.operator.takes(rules.for_operator(prepared)):
            tensors = tensors_of(prepared)
            if not (private.is_transforming() or has_tangents(tensors)):
                return _dispatch(rules, prepared, tensors, False)
            from softly._torch.in_graph import transformed

            return transformed(op.name, **rules.for_operator(prepared))  # type: ignore[no-any-return]
    return tuple(uncompiled(enter)(op, call))


def as_changing(call: Call, name: str) -> Any:
    """A float that torch.compile has seen change becomes a tensor, or each value would get its own graph."""
    from torch.fx.experimental.symbolic_shapes import has_static_value

    value = call[name]
    if not isinstance(value, float) or has_static_value(value):
        return value
    if private.compiles_every_float_as_changing() and value == 1:  # as the defaults are
        return 1.0
    return torch.ones((), dtype=torch.float64, device=next(iter(call.values())).device) * value


def dispatch_transformed(op: str, call: Call) -> Results:
    return _dispatch(_RULES[op], call, tensors_of(call), True)


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile cannot look inside the binding, so it is told to end its graph there."""
    return torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function


def eager(op: Op, call: Call) -> Results:
    """Runs a call that no operator can hold, where `needs_operator` is false."""
    tensors = tensors_of(call)
    for name, tensor in tensors.items():
        if has_tangents({name: tensor}):
            raise no_tangent(name)
    return record(op, call, tensors)


def tensors_of(call: Call) -> Call:
    if torch.compiler.is_dynamo_compiling():
        return {name: value for name, value in call.items() if isinstance(value, torch.Tensor)}
    return _core.tensors_of(call)  # which takes a tenth of the time


def is_recorded(rules: Rules, tensors: Call) -> bool:
    """Whether autograd records the call. A derivative that would be lost is refused."""
    if not rules.differentiable or not torch.is_grad_enabled():
        return False
    found = False
    for name, tensor in tensors.items():
        if tensor.requires_grad:
            if "out" in tensors and "out" not in rules.differentiable:
                raise ValueError(
                    f"{name} requires grad, and a call with out= has no gradient; use the result"
                )
            if name not in rules.differentiable:
                raise _no_gradient(rules, name)
            found = True
    return found


def has_tangents(tensors: Call) -> bool:
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors.values())


def needs_operator(tensors: Call) -> bool:
    """Whether a transform or a tracer is at work, which would miss whatever is not one of its operators."""
    return _core.is_intercepted(tensors) and (private.is_transforming() or is_traced())


def is_traced() -> bool:
    """Whether a tracer is recording a program, which it will replay without calling softly again."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    return bool(torch.jit.is_tracing()) or get_proxy_mode() is not None


def check(op: Op, call: Call) -> None:
    """Raises the library's own error for a bad call, before a transform or a tracer can hide or reword it."""
    extents = [extent for tensor in tensors_of(call).values() for extent in tensor.shape]
    is_symbolic = any(isinstance(value, torch.SymInt | torch.SymFloat) for value in call.values())
    if not is_symbolic and all(type(extent) is int for extent in extents):
        _core.check(op, call)


def _dispatch(rules: Rules, call: Call, tensors: Call, transforming: bool) -> Results:
    """Runs a call in the sight of transforms, tracers and tensor subclasses."""
    is_recorded(rules, tensors)
    _refuse_other_backend(call, tensors)
    call = rules.for_operator(call)
    out = None if "out" in rules.differentiable else tensors.get("out")
    if out is not None:
        call = {**call, "out": None}
    if transforming:
        tensors = tensors_of(call)
        results = SoftlyTransformed.apply(_Pending(rules, call, tuple(tensors)), *tensors.values())
    else:
        results = rules.operator(call)
    return results if out is None else (rules.copied(results[0], out), *results[1:])


def _refuse_other_backend(call: Call, tensors: Call) -> None:
    if call.get("backend") is None:
        return
    name, first = next(iter(tensors.items()))
    if call["backend"] != first.device.type:
        raise ValueError(
            f"backend is {call['backend']!r}; a call that PyTorch records runs where {name} is, "
            f"so it must be {first.device.type!r} or None"
        )


def _no_gradient(rules: Rules, name: str) -> ValueError:
    names = ", ".join(rules.differentiable)
    return ValueError(f"{name} requires grad, and there are gradients only for {names}; pass {name}.detach()")


def no_tangent(name: str) -> ValueError:
    return ValueError(f"{name} has a forward-mode tangent; this call differentiates only in reverse mode")


def _save(ctx: Any, rules: Rules, call: Call, inputs: Sequence[str], results: Results) -> None:
    """`inputs` names what the autograd function was given."""
    saved = rules.saved(call, results)
    tensors = _core.tensors_of(saved)
    ctx.save_for_backward(*tensors.values())
    for name in tensors:
        saved[name] = None
    ctx.softly = rules, inputs, saved, tuple(tensors)
    if len(results) > 1 or not rules.differentiable:
        ctx.set_materialize_grads(False)
        if others := [result for result in results[rules.differentiable_results :] if result is not None]:
            ctx.mark_non_differentiable(*others)


def _backward(ctx: Any, *upstreams: Any) -> Results:
    rules, inputs, settings, names = ctx.softly
    wanted = list(itertools.compress(inputs, ctx.needs_input_grad))
    for name in wanted:
        if name not in rules.differentiable:  # inside vmap, a tensor does not show that it requires grad
            raise _no_gradient(rules, name)
    if upstreams[0] is None and all(upstream is None for upstream in upstreams):
        return (None,) * len(inputs)
    saved = settings.copy()
    saved.update(zip(names, ctx.saved_tensors))  # noqa: B905, since `strict` is slow to pass
    gradients = rules.gradients(saved, upstreams, wanted)
    return tuple([gradients[name] if name in wanted else None for name in inputs])


def _map(
    rules: Rules, run: Callable[[Call], Results], call: Call, size: int, dims: Call
) -> tuple[Results, tuple[int | None, ...]]:
    """vmap's rule: the results, and the axis of the samples in each."""
    mapped = {name: call[name].movedim(dim, 0) for name, dim in dims.items() if isinstance(dim, int)}
    call = {**call, **rules.for_gradient, **mapped}
    results = rules.batched(Batch(call, size, mapped, run))
    if results is None:
        if size == 0:
            raise ValueError(f"vmap has no samples; this call of {rules.op.name} needs at least one")
        samples = [run(call | {name: each[i] for name, each in mapped.items()}) for i in range(size)]
        results = tuple(
            None if parts[0] is None else torch.stack(parts) for parts in zip(*samples, strict=True)
        )
    return results, tuple(None if result is None else 0 for result in results)


class Softly(torch.autograd.Function):  # type: ignore[misc]
    """For autograd alone. Its name is what users see in a `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, pending: tuple[Rules, Call, Call], *_: Any) -> Results:
        rules, call, tensors = pending
        results = _core.run(rules.op, {**call, **rules.for_gradient} if rules.for_gradient else call)
        _save(ctx, rules, call, ("", *tensors), results)
        return results

    backward = staticmethod(_backward)


class _Pending:
    """A call whose tensors are passed apart. torch.func would look inside a tuple or a dict."""

    def __init__(self, rules: Rules, call: Call, names: tuple[str, ...]) -> None:
        self.rules, self.names = rules, names
        self.settings = {**call, **dict.fromkeys(names)}

    def call_with(self, tensors: Sequence[Any]) -> Call:
        return {**self.settings, **dict(zip(self.names, tensors, strict=True))}


class SoftlyTransformed(torch.autograd.Function):  # type: ignore[misc]
    """For torch.func, which cannot differentiate an operator by its registered rule."""

    @staticmethod
    def forward(pending: _Pending, *tensors: Any) -> Results:
        return tuple(pending.rules.operator(pending.call_with(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Results) -> None:
        pending, *tensors = inputs
        _save(ctx, pending.rules, pending.call_with(tensors), ("", *pending.names), output)
        ctx.save_for_forward(*tensors, *output)
        ctx.set_materialize_grads(False)
        ctx.pending = pending

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], pending: _Pending, *tensors: Any) -> Any:
        dims = dict(zip(pending.names, in_dims[1:], strict=True))
        run = functools.partial(route, pending.rules.op)
        return _map(pending.rules, run, pending.call_with(tensors), info.batch_size, dims)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Results:
        rules: Rules = ctx.pending.rules
        names = ctx.pending.names
        # There is one level, of which a compiled graph does not tell `forward_ad`.
        primals = [forward_ad.unpack_dual(tensor, level=0).primal for tensor in ctx.saved_tensors]
        call, results = ctx.pending.call_with(primals[: len(names)]), tuple(primals[len(names) :])
        moving = {name: each for name, each in zip(names, tangents, strict=True) if each is not None}
        for name in moving if rules.differentiable else ():
            if name not in rules.differentiable:
                raise _no_gradient(rules, name)
        # PyTorch has turned forward mode off here, which would give an outer jvp zeros. This turns it on.
        is_recording = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
            return rules.tangents(call, results, moving)

    backward = staticmethod(_backward)


# Function.apply spends microseconds in Python on torch.func, which the binding has ruled out.
_apply_recorded = super(torch.autograd.Function, Softly).apply
