"""Prepares softly and its peers for a loss, with its gradient if the workload has one, and checks each."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

import softly
from bench.families.losses.liger import liger_loss, without_waits
from bench.families.losses.suites import Loss
from bench.harness.accuracy import FORMATS, PEER_SLACK, steps_of
from bench.harness.arrays import as_tensor
from bench.harness.contest import Contender, Slot, Task
from bench.harness.peers import compile_afresh, pytorch_for

# From logits and their ids to the results, which are followed by the gradient if there is one.
Step = Callable[[Any, Any], tuple[Any, ...]]

# PyTorch gives a 16-bit loss, and rounds the log-probabilities before their gradient.
_PEER_ROUNDINGS = 16
_CHUNK = 1 << 21


def prepare(work: Loss, slots: Sequence[Slot]) -> Task:
    """A contender that works in place takes the last call's gradient for its logits, and is spared a copy."""
    pytorch_for(work)
    x, out = slots[0]
    logits, is_numpy = as_tensor(x), isinstance(x, np.ndarray)
    overwritten = logits.clone() if is_numpy and work.in_place else out
    rows = np.delete(work.shape, work.axis).tolist()
    ids = torch.from_numpy(np.random.default_rng(1).integers(x.shape[work.axis], size=rows)).to(logits.device)

    def contender_of(step: Step, in_place: bool = False) -> Contender:
        if is_numpy:  # it is viewed as a tensor once, outside the timing
            return lambda _x, _out: step(overwritten if in_place else logits, ids)
        return lambda x, out: step(out if in_place else x, ids)

    def error(contender: Contender, is_peer: bool) -> float:
        if work.in_place or not is_numpy:
            overwritten.copy_(logits)
        return error_of(work, logits, ids, contender(x, out), is_peer)

    def liger() -> Contender:
        step = liger_step(work)
        for source, target in slots:
            target.copy_(source)
        return contender_of(step, in_place=True)

    peers = {
        "pytorch": lambda: contender_of(pytorch_step(work)),
        "compiled": lambda: contender_of(compiled_step(work)),
        "liger": liger,
    }
    return Task(contender_of(softly_step(work), work.in_place), peers, error)


def softly_step(work: Loss) -> Step:
    if work.operation == "token_stats":
        return softly.token_stats
    axis, options = work.axis, work.options
    if work.in_place:
        return _in_place_step(axis, options)
    if not options:  # a small call's time would show even an empty dict
        return _loss_step(work, lambda x, ids: softly.cross_entropy(x, ids, axis))
    return _loss_step(work, lambda x, ids: softly.cross_entropy(x, ids, axis, **options))


def _in_place_step(axis: int, options: dict[str, Any]) -> Step:
    """The kernel that autograd's users get, on logits that need no gradient, so that they can be used again.

    softly overwrites those only in grad mode, which the step sets in case a peer has turned it off.
    """

    def step(x: Any, ids: Any) -> tuple[Any, ...]:
        with torch.enable_grad():
            return softly.cross_entropy(x, ids, axis, inplace_gradient=True, **options), x

    return step


def pytorch_step(work: Loss) -> Step:
    """The loss skips the usual copy to float32, which makes it quicker and less exact."""

    def token_stats(x: Any, ids: Any) -> tuple[Any, ...]:
        logprobs = x.log_softmax(-1, torch.float32)
        entropy = -logprobs.exp().mul_(logprobs).sum(-1)
        return logprobs.gather(-1, ids[..., None])[..., 0], entropy, x[..., 0] - logprobs[..., 0]

    if work.operation == "token_stats":
        return token_stats
    return _loss_step(work, _composed_loss(work))


def fused_token_stats(x: Any, ids: Any) -> tuple[Any, ...]:
    """In the form that a compiler fuses best."""
    z = x.float()
    top = z.amax(-1, keepdim=True).detach()
    weights = (z - top).exp()
    total = weights.sum(-1)
    logsumexp = top[..., 0] + total.log()
    entropy = total.log() - (weights * (z - top)).sum(-1) / total
    return x.gather(-1, ids[..., None])[..., 0] - logsumexp, entropy, logsumexp


def compiled_step(work: Loss) -> Step:
    """It works in float32, which costs it no copy. Compiling the loss compiles its backward pass too."""
    if work.operation == "token_stats":
        step: Step = compile_afresh(work, fused_token_stats)
        return step
    loss_of = _composed_loss(work)
    return _loss_step(work, compile_afresh(work, lambda x, ids: loss_of(x.float(), ids)))


def liger_step(work: Loss) -> Step:
    """Its forward pass overwrites the logits with their gradient. Only a whole call also goes backward."""
    loss_of = liger_loss(work)
    if work.whole_call:
        return _loss_step(work, loss_of)
    forward = without_waits(loss_of)
    return lambda x, ids: (forward(x.detach().requires_grad_(work.gradient), ids).detach(), x)


def _composed_loss(work: Loss) -> Callable[..., Any]:
    """The classes are along axis 1, which may be the last."""
    cap, smoothing, z_loss = work.softcap, work.label_smoothing, work.z_loss

    def with_options(x: Any, ids: Any) -> Any:
        z = cap * (x / cap).tanh() if cap else x
        loss = torch.nn.functional.cross_entropy(z, ids, label_smoothing=smoothing)
        return loss + z_loss * z.logsumexp(1).square().mean() if z_loss else loss

    return with_options if work.options else torch.nn.functional.cross_entropy


def _loss_step(work: Loss, loss_of: Callable[[Any, Any], Any]) -> Step:
    def with_gradient(x: Any, ids: Any) -> tuple[Any, ...]:
        x = x.detach().requires_grad_()
        loss = loss_of(x, ids)
        return loss.detach(), *torch.autograd.grad(loss, x)

    if work.item:
        return lambda x, ids: (loss_of(x, ids).item(),)
    return with_gradient if work.gradient else lambda x, ids: (loss_of(x, ids),)


def error_of(work: Loss, x: Any, ids: Any, results: tuple[Any, ...], is_peer: bool) -> float:
    """The worst error against float64, as a fraction of the bound."""

    bits, least_exponent = FORMATS[work.dtype]
    steps = steps_of(x.shape[work.axis])
    epsilon = max(PEER_SLACK * 2.0**-23, _PEER_ROUNDINGS * 2.0**-bits / steps) if is_peer else 2.0**-23
    cap, smoothing, errors, total = work.softcap, work.label_smoothing, [], 0.0
    if cap:  # it rounds the logits themselves
        steps += 4 * min(cap, float(x.abs().max()))

    def hold(got: Any, exact: Any, bound: Any) -> None:
        errors.append(float(((got - exact).abs() / bound).nan_to_num(math.inf, math.inf).max()))

    rows = max(1, _CHUNK // x[0].numel())
    for start in range(0, len(x), rows):
        part = slice(start, start + rows)
        z, picked = x[part].double().movedim(work.axis, -1), ids[part][..., None]
        z = cap * (z / cap).tanh() if cap else z
        logsumexp = z.logsumexp(-1, keepdim=True)
        logprobs = z - logsumexp
        p, own = logprobs.exp(), logprobs.gather(-1, picked)[..., 0]
        # Each class's log-probability has this share in its row's loss.
        shares = torch.zeros_like(p).scatter_(-1, picked, 1 - smoothing) + smoothing / z.shape[-1]
        total += float(work.z_loss * logsumexp.square().sum() - (shares * logprobs).sum())
        if work.operation == "token_stats":
            for got, exact in zip(results, (own, -(p * logprobs).sum(-1), logsumexp[..., 0]), strict=True):
                hold(got[part], exact, (steps + 2 * exact.abs()) * epsilon)
        elif work.gradient:
            slope = 1 - (z / cap).square() if cap else 1
            exact = (p * (1 + 2 * work.z_loss * logsumexp) - shares) * slope / ids.numel()
            bound = (steps + 2 * (z.amax(-1, keepdim=True) - z)) * epsilon * (p + shares) / ids.numel()
            rounding = (exact.abs() + 2.0**least_exponent) * 2.0**-bits
            hold(results[1][part].movedim(work.axis, -1), exact, bound + rounding)
    if work.operation == "cross_entropy":
        mean = total / ids.numel()
        roundings = steps * (1 + mean) if work.options and not is_peer else steps + 2 * mean
        hold(torch.as_tensor(results[0], dtype=torch.float64), mean, roundings * epsilon)
    return max(errors)
