"""Prepares softly and PyTorch for a loss, with its gradient if the workload has one, and checks both."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import softly
from bench.families.softmax.reference import FORMATS, steps_of
from bench.harness.contest import PEER_SLACK, Contender
from bench.harness.workload import Measurement, Workload

OPERATIONS = ("cross_entropy", "token_stats")

# From logits and their ids to the results, which are followed by the gradient if there is one.
Step = Callable[[Any, Any], tuple[Any, ...]]

# PyTorch gives a 16-bit loss, and rounds the log-probabilities before their gradient. It is checked only so
# that a wrong result cannot post a time.
_PEER_ROUNDINGS = 16
_CHUNK = 1 << 21


def softly_step(work: Workload) -> Step:
    if work.operation == "token_stats":
        return softly.token_stats
    if work.in_place:
        return lambda x, ids: (softly.cross_entropy(x, ids, work.axis, inplace_gradient=True), x)
    return _loss_step(work, lambda x, ids: softly.cross_entropy(x, ids, work.axis))


def pytorch_step(work: Workload) -> Step:
    """The loss skips the usual copy to float32, which makes it quicker and less exact."""
    import torch

    def token_stats(x: Any, ids: Any) -> tuple[Any, ...]:
        logprobs = x.log_softmax(-1, torch.float32)
        entropy = -logprobs.exp().mul_(logprobs).sum(-1)
        return logprobs.gather(-1, ids[..., None])[..., 0], entropy, x[..., 0] - logprobs[..., 0]

    return (
        token_stats
        if work.operation == "token_stats"
        else _loss_step(work, torch.nn.functional.cross_entropy)
    )


def _loss_step(work: Workload, loss_of: Callable[[Any, Any], Any]) -> Step:
    import torch

    def with_gradient(x: Any, ids: Any) -> tuple[Any, ...]:
        x = x.detach().requires_grad_()
        loss = loss_of(x, ids)
        return loss.detach(), *torch.autograd.grad(loss, x)

    return with_gradient if work.gradient else lambda x, ids: (loss_of(x, ids),)


def error_of(work: Workload, x: Any, ids: Any, results: tuple[Any, ...], is_peer: bool) -> float:
    """The worst error against float64, as a fraction of the bound."""
    import torch

    bits, least_exponent = FORMATS[work.dtype]
    steps = steps_of(x.shape[work.axis])
    epsilon = max(PEER_SLACK * 2.0**-23, _PEER_ROUNDINGS * 2.0**-bits / steps) if is_peer else 2.0**-23
    errors, total = [], 0.0

    def hold(got: Any, exact: Any, bound: Any) -> None:
        errors.append(float(((got - exact).abs() / bound).nan_to_num(math.inf, math.inf).max()))

    rows = max(1, _CHUNK // x[0].numel())
    for start in range(0, len(x), rows):
        part = slice(start, start + rows)
        z, picked = x[part].double().movedim(work.axis, -1), ids[part][..., None]
        logprobs = z.log_softmax(-1)
        p, own = logprobs.exp(), logprobs.gather(-1, picked)[..., 0]
        total -= float(own.sum())
        if work.operation == "token_stats":
            for got, exact in zip(results, (own, -(p * logprobs).sum(-1), z.logsumexp(-1)), strict=True):
                hold(got[part], exact, (steps + 2 * exact.abs()) * epsilon)
        elif work.gradient:
            one_hot = torch.zeros_like(p).scatter_(-1, picked, 1)
            exact = (p - one_hot) / ids.numel()
            bound = (steps + 2 * (z.amax(-1, keepdim=True) - z)) * epsilon * (p + one_hot) / ids.numel()
            rounding = (exact.abs() + 2.0**least_exponent) * 2.0**-bits
            hold(results[1][part].movedim(work.axis, -1), exact, bound + rounding)
    if work.operation == "cross_entropy":
        mean = total / ids.numel()
        hold(results[0].double(), mean, (steps + 2 * mean) * epsilon)
    return max(errors)


def admit(work: Workload, x: Any, peers: Collection[str], measurement: Measurement) -> dict[str, Contender]:
    """As `contest.admit`. In place, each timed call takes the last one's gradient for its logits.

    On the CPU `x` is a NumPy array, which the contenders keep to. On a GPU they take the tensor of each call.
    """
    import torch

    on_cpu = work.device == "cpu"
    if on_cpu:
        torch.set_num_threads(work.threads)
    logits = torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name)) if on_cpu else x
    ids = torch.from_numpy(
        np.random.default_rng(1).integers(x.shape[work.axis], size=np.delete(x.shape, work.axis).tolist())
    ).to(logits.device)
    ours, own_logits = softly_step(work), logits.clone() if work.in_place else logits
    if not measurement.accept(error_of(work, logits, ids, ours(own_logits, ids), is_peer=False)):
        return {}
    contenders: dict[str, Contender] = {
        "softly": lambda x, out: ours(own_logits if on_cpu else out if work.in_place else x, ids)
    }
    if "pytorch" in peers:
        theirs = pytorch_step(work)
        if error_of(work, logits, ids, theirs(logits, ids), is_peer=True) > 1:
            measurement.left_out["pytorch"] = "its result is wrong"
        else:
            contenders["pytorch"] = lambda x, _out: theirs(logits if on_cpu else x, ids)
    return contenders
