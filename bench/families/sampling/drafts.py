"""Prepares softly and PyTorch to verify drafts by rejection sampling, and checks their verdicts."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import softly
from bench.families.sampling.suites import Verifying
from bench.harness.arrays import as_tensor
from bench.harness.contest import Contender, Slot, Task
from bench.harness.peers import compile_afresh, pytorch_for

_TEMPERATURE = 0.7
_DISTANCE = 0.4  # the spread of the draft's logits around the target's, at which most drafts are accepted
_SLACK = 1e-4

# From the target's logits, the drafts and their logits, to the tokens and their count.
Verify = Callable[[Any, Any, Any], tuple[Any, Any]]


def prepare(work: Verifying, slots: Sequence[Slot]) -> Task:
    """Calls take turns at a copy of the logits for each slot."""
    pytorch_for(work).manual_seed(1)
    k = work.shape[1] // 2
    x = as_tensor(slots[0][0])
    target = x[:, : k + 1].clone()
    draft = target[:, :k] + _DISTANCE * torch.randn_like(target[:, :k])
    drafts = softly.sample(draft, temperature=_TEMPERATURE, seed=1, step=0)
    copies = [(target.clone(), drafts, draft.clone()) for _ in slots]
    step = drafts.new_zeros(())

    def contender_of(verify: Verify) -> Contender:
        turns = itertools.cycle(copies)
        return lambda _x, _out: verify(*next(turns))

    uniforms = torch.rand(len(x), k + 1, device=x.device)

    def composed(*arrays: Any) -> tuple[Any, Any]:
        return _composed(uniforms, *arrays)

    return Task(
        contender_of(
            lambda *arrays: softly.verify_draft(*arrays, temperature=_TEMPERATURE, seed=2, step=step)
        ),
        {
            "pytorch": lambda: contender_of(composed),
            "compiled": lambda: contender_of(compile_afresh(work, composed)),
        },
        lambda contender, _is_peer: 0 if _are_possible(*copies[0], *contender(None, None)) else math.inf,
    )


def _composed(uniforms: Any, target: Any, drafts: Any, draft: Any) -> tuple[Any, Any]:
    p, q = (target / _TEMPERATURE).softmax(2), (draft / _TEMPERATURE).softmax(2)
    accepts = (
        uniforms[:, :-1] * q.gather(2, drafts[..., None])[..., 0] < p.gather(2, drafts[..., None])[..., 0]
    )
    end = accepts.cumprod(1).sum(1, keepdim=True)
    k, rows = drafts.shape[1], torch.arange(len(p), device=p.device)
    running = (p[rows, end[:, 0]] - q[rows, end[:, 0].clamp(max=k - 1)] * (end < k)).relu().cumsum(1)
    last = torch.searchsorted(running, uniforms[:, -1:] * running[:, -1:])
    places = torch.arange(k + 1, device=p.device)
    return torch.cat((drafts, last), 1).where(places < end, last).where(places <= end, -1), end[:, 0] + 1


def _are_possible(target: Any, drafts: Any, draft: Any, tokens: Any, count: Any) -> bool:
    """Whether some random numbers give these verdicts. Only the tests check their distribution."""
    p, q = (target.double() / _TEMPERATURE).softmax(2), (draft.double() / _TEMPERATURE).softmax(2)
    for r, (given, own, end) in enumerate(
        zip(drafts.tolist(), tokens.tolist(), (count - 1).tolist(), strict=True)
    ):
        if own[:end] != given[:end] or own[end] < 0 or set(own[end + 1 :]) - {-1}:
            return False
        if end < len(given):
            ratios = p[r, end] / q[r, end]
            if ratios[given[end]] > 1 + _SLACK or ratios[own[end]] < 1 - _SLACK:
                return False
    return True
