"""Prepares softly and its peers for a divergence, with any gradient, and checks each."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import softly
from bench.families.divergences.suites import Divergence
from bench.harness.accuracy import FORMATS, PEER_SLACK, steps_of
from bench.harness.arrays import as_tensor
from bench.harness.contest import Contender, Slot, Task, Unsupported
from bench.harness.peers import compile_afresh, pytorch_for
from softly import _core
from softly._ops.divergences import DIVERGENCE

# From p and q to the mean divergence.
Function = Callable[[Any, Any], Any]

_CHUNK = 1 << 24


def prepare(work: Divergence, slots: Sequence[Slot]) -> Task:
    """A contender gives the value, and then any gradient. Each slot's `out` holds its student."""
    pytorch_for(work).manual_seed(1)
    for x, out in slots:
        as_tensor(out).normal_(0, work.distance).add_(as_tensor(x))
    teacher, student = map(as_tensor, slots[0])

    def contender_of(function: Function) -> Contender:
        def step(x: Any, out: Any) -> tuple[Any, ...]:
            fixed, own = (x, out) if teacher.is_cuda else (teacher, student)
            own = own.detach().requires_grad_(work.gradient)
            value = function(own, fixed) if work.is_reverse else function(fixed, own)
            return value.detach(), *(torch.autograd.grad(value, own) if work.gradient else ())

        return step

    ours = functools.partial(getattr(softly, work.operation), axis=work.axis)
    peers = {
        "pytorch": lambda: contender_of(composed(work)),
        "compiled": lambda: contender_of(compile_afresh(work, composed(work))),
        "liger": lambda: contender_of(_liger(work)),
    }
    return Task(
        _in_one_call(work, student) if work.in_one_call else contender_of(ours),
        peers,
        lambda contender, is_peer: _error(work, teacher, student, contender(teacher, student), is_peer),
        softly.explain(teacher, work.axis, operation=work.operation, q=student),
    )


def composed(work: Divergence, dtype: Any = torch.float32) -> Function:
    """The usual formula, on log-probabilities."""
    rows = math.prod(work.shape) // work.shape[work.axis]

    def mean(p: Any, q: Any) -> Any:
        p, q = p.log_softmax(work.axis, dtype), q.log_softmax(work.axis, dtype)
        if work.operation == "kl_divergence":
            return (p.exp() * (p - q)).sum() / rows
        of_p, of_q = p.exp(), q.exp()
        mixture = (0.5 * (of_p + of_q)).log()
        return (of_p * (p - mixture) + of_q * (q - mixture)).sum() / (2 * rows)

    return mean


def _liger(work: Divergence) -> Function:
    """It takes log-probabilities, and has a gradient only for the first that it is given."""
    if len(work.shape) != 2 or work.is_reverse:
        raise Unsupported("it takes the classes along the last axis only, and has a gradient only for q")
    from liger_kernel.transformers import LigerJSD, LigerKLDIVLoss

    loss = (
        LigerJSD()
        if work.operation == "js_divergence"
        else LigerKLDIVLoss(reduction="batchmean", log_target=True)
    )
    return lambda p, q: loss(q.log_softmax(1), p.log_softmax(1))


def _in_one_call(work: Divergence, like: Any) -> Contender:
    options = work.operation[:2], work.axis, 0.5, 1.0, None, "mean", None, None
    gradient = torch.empty_like(like)
    return lambda p, q: (
        _core.run(DIVERGENCE, DIVERGENCE.call_of((p, q, *options)) | {"q_out": gradient})[0],
        gradient,
    )


def _error(work: Divergence, teacher: Any, student: Any, got: Sequence[Any], is_peer: bool) -> float:
    """The value's against its bound, and the gradient's in its norm. Peers round more often."""
    exact_of, total, errors = composed(work, torch.float64), 0.0, []
    rounding = 2.0 ** -FORMATS[work.dtype][0]
    unit = steps_of(work.shape[work.axis]) * 2.0**-23
    unit = max(PEER_SLACK * unit, 16 * rounding) / min(work.distance, 1) if is_peer else unit
    step = max(1, _CHUNK // student[0].numel())
    for start in range(0, len(student), step):
        rows = slice(start, start + step)
        own = student[rows].double().requires_grad_(work.gradient and start == 0)
        value = exact_of(own, teacher[rows]) if work.is_reverse else exact_of(teacher[rows], own)
        total += float(value.detach())
        if own.requires_grad:
            (exact,) = torch.autograd.grad(value, own)
            error = (got[1][rows] - exact).norm() / exact.norm()
            errors.append(error / (rounding + unit / min(work.distance, 1)))
    errors.append((got[0].double() - total).abs() / (unit * (total + math.sqrt(total))))
    return float(torch.stack(errors).max())
