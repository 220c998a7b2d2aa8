"""Prepares softly and its peers for a softmax: alone, on awkward logits, or inside a PyTorch program."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

import softly
from bench.families.softmax.reference import PEER_ROUNDINGS, error_against, exact_gradient, sampled_error
from bench.families.softmax.workload import Softmax
from bench.harness.accuracy import FORMATS, PEER_SLACK
from bench.harness.arrays import aligned_empty, as_tensor, to_numpy
from bench.harness.contest import Contender, Slot, Task, Unsupported
from bench.harness.peers import compile_afresh, pytorch_for
from bench.harness.workload import View

_HEAD_SIZE = 64


def prepare(work: Softmax, slots: Sequence[Slot]) -> Task:
    x, out = slots[0]
    if work.mask or work.gradient:
        from bench.families.softmax.fused import Fused  # the plain workloads run without PyTorch

        fused = Fused(work, slots)
        return fused.training_step() if work.autograd else fused.task()
    if work.autograd:
        return _recorded(work, x, out)
    if work.between_products:
        return _between_products(work, x, out)
    return _awkward(work, x, out) if work.logits else _plain(work, x, out)


def _plain(work: Softmax, x: Any, out: Any) -> Task:
    def error(contender: Contender, is_peer: bool) -> float:
        gives_nan = work.logits == "all -inf"
        out[...] = x if work.in_place and not is_peer else 0 if gives_nan else math.nan
        result = contender(x, out)
        xp, result = (np, to_numpy(result)) if isinstance(x, np.ndarray) else (pytorch_for(work), result)
        if gives_nan:
            return 0 if xp.isnan(result).all() else math.inf
        slack, roundings = (PEER_SLACK, PEER_ROUNDINGS) if is_peer else (1, 1)
        return sampled_error(xp, work.operation, x, result, work.axis, work.out_dtype, slack) / roundings

    makers = {"pytorch": _pytorch, "compiled": _compiled}
    if work.device == "cpu" or not work.whole_call:
        makers |= import_module(f"bench.families.softmax.{work.device}_peers").PEERS
    peers = {name: partial(make, work, x, out) for name, make in makers.items()}
    plan = softly.explain(x, work.axis, operation=work.operation, out=out)
    return Task(_softly(work), peers, error, plan)


def _softly(work: Softmax) -> Contender:
    function, axis = getattr(softly, work.operation), work.axis
    if work.whole_call:
        return lambda x, out: function(x, axis)
    if work.in_place:
        return lambda x, out: function(out, axis, out=out)
    return lambda x, out: function(x, axis, out=out)


def _pytorch(work: Softmax, x: Any, out: Any) -> Contender:
    """NumPy's arrays are viewed as tensors once, outside the timing."""
    torch, axis = pytorch_for(work), work.axis
    if work.shape[axis] >= 1 << 31:
        raise Unsupported("it is not tried on a row whose length needs more than 32 bits")
    plain, source, target = getattr(torch, work.operation), as_tensor(x), as_tensor(out)
    if work.whole_call:
        return lambda _x, _out: plain(source, axis)
    if work.widen or work.out != View():
        return lambda x, out: plain(x, axis, dtype=out.dtype)
    kernel = getattr(torch, f"_{work.operation}", None)  # the one that takes `out`, where `plain` does not

    def run(x: Any, out: Any) -> Any:
        return kernel(x, axis, False, out=out) if kernel else plain(x, axis, out=out)

    return run if source is x else lambda _x, _out: run(source, target)


def _compiled(work: Softmax, x: Any, _out: Any) -> Contender:
    """It makes its own result, since writing to `out` could cost it a copy. It computes 16 bits in f32."""
    operation, axis, widen = getattr(pytorch_for(work), work.operation), work.axis, work.widen
    function = compile_afresh(work, lambda x: operation(x.float() if widen else x, axis))
    source = as_tensor(x)
    return (lambda x, _out: function(x)) if source is x else lambda _x, _out: function(source)


def _recorded(work: Softmax, x: Any, out: Any) -> Task:
    """A contender gives its result, followed by the gradient if the workload goes backward."""
    torch, plain, axis = pytorch_for(work), _plain(work, x, out), work.axis
    leaf = as_tensor(x).detach().requires_grad_()
    upstream = torch.randn_like(leaf)

    def contender_of(function: Callable[[Any, int], Any]) -> Contender:
        if work.autograd == "recorded":
            return lambda _x, _out: (function(leaf, axis),)
        return lambda _x, _out: (y := function(leaf, axis), *torch.autograd.grad(y, leaf, upstream))

    def error(contender: Contender, is_peer: bool) -> float:
        result, *gradient = contender(x, out)
        y = result.detach()
        worst = plain.error(lambda _x, _out: y, is_peer) if result.requires_grad else math.inf
        if work.autograd == "recorded":
            return worst
        exact, roundings = exact_gradient(work.operation, y.double(), upstream.double())
        return max(worst, error_against(exact, roundings, gradient[0], work.dtype, is_peer))

    theirs = getattr(torch, work.operation)
    peers = {
        "pytorch": lambda: contender_of(theirs),
        "compiled": lambda: contender_of(compile_afresh(work, lambda x, axis: theirs(x, axis))),
    }
    return Task(contender_of(getattr(softly, work.operation)), peers, error, plain.plan)


def _awkward(work: Softmax, x: NDArray[Any], out: NDArray[Any]) -> Task:
    """The one peer is softly itself, on the usual logits."""
    usual = aligned_empty(x.shape, x.dtype)
    usual[...] = x
    make_awkward(work, x)
    task, on_usual = _plain(work, x, out), _plain(replace(work, logits=""), usual, out)
    return task._replace(
        peers={"usual": lambda: lambda _x, _out: on_usual.ours(usual, out)},
        error=lambda contender, is_peer: (on_usual if is_peer else task).error(contender, False),
        chosen_by={"usual": None},
    )


def make_awkward(work: Softmax, x: NDArray[Any]) -> None:
    """Turns ordinary rows into the workload's."""
    if work.logits == "subnormal results":
        bits, least_exponent = FORMATS[work.dtype]
        x[...] = x / 6 + math.log(2) * (least_exponent - bits / 2)
        x[..., 0] = 0
    elif work.logits == "mostly -inf":
        x[x < 4] = -np.inf
        x[..., 0] = 0
    else:
        x[...] = -np.inf


def _between_products(work: Softmax, x: NDArray[Any], out: NDArray[Any]) -> Task:
    """Attention in PyTorch, with softly's softmax and with PyTorch's. `x` becomes its scores."""
    torch = pytorch_for(work)
    torch.manual_seed(0)
    *batch, rows, columns = work.shape
    queries, keys = torch.randn(*batch, rows, _HEAD_SIZE) * 3 / 8, torch.randn(*batch, _HEAD_SIZE, columns)
    values, scores = torch.randn(*batch, columns, _HEAD_SIZE), torch.from_numpy(x)

    def attention(softmax: Callable[[Any, int], Any]) -> Contender:
        def run(_x: Any, _out: Any) -> Any:
            weights = softmax(torch.matmul(queries, keys, out=scores), -1)
            torch.matmul(weights, values)
            return weights

        return run

    ours, peers = attention(softly.softmax), {"pytorch": partial(attention, torch.softmax)}
    return _plain(work, x, out)._replace(ours=ours, peers=peers, chosen_by={"pytorch": None})
