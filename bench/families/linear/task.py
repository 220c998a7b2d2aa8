"""Prepares softly and its peers for a step from hidden states, and checks each."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

import softly
from bench.families.linear import peers
from bench.families.linear.suites import Linear
from bench.harness.accuracy import FORMATS
from bench.harness.arrays import as_tensor
from bench.harness.contest import Contender, Slot, Task
from bench.harness.peers import pytorch_for

# The logits are rounded to the operands' type, and reach about this size.
_LOGIT_ROUNDINGS = 8
# A float32 sum of many products.
_SUM_ERROR = 2.0**-18
# Peers round a gradient again for each chunk.
_PEER_SLACK = 4
CHECKED_ROWS = 1024
_ALIGNED_CLASSES = 64


def prepare(work: Linear, slots: Sequence[Slot]) -> Task:
    """A contender gives its results, and then the gradients."""
    pytorch_for(work).manual_seed(1)
    hidden = as_tensor(slots[0][0]).detach().requires_grad_()
    ids = torch.randint(work.classes, work.shape[:-1], device=hidden.device)
    if work.layers:
        return _in_a_model(work, hidden, ids)
    ids[torch.rand_like(ids, dtype=torch.float32) < work.ignored] = -100
    is_loss = work.operation == "linear_cross_entropy"
    head = random_head(hidden, work.classes).requires_grad_(not work.frozen)
    upstreams = (
        [hidden.new_ones((), dtype=torch.float32)] if is_loss else torch.randn(3, len(ids)).to(ids.device)
    )
    leaves = [hidden] if work.frozen else [hidden, head]

    def contender_of(function: peers.Function) -> Contender:
        def step(_x: Any, _out: Any) -> tuple[Any, ...]:
            results = function(hidden, head, ids)
            gradients = torch.autograd.grad(results, leaves, list(upstreams))
            return *(result.detach() for result in results), *gradients

        return step

    def ours(*arrays: Any) -> tuple[Any, ...]:
        results = getattr(softly, work.operation)(*arrays, memory=work.memory)
        return (results,) if is_loss else tuple(results)

    exact = functools.cache(lambda: _in_float64(work, hidden, head, ids, upstreams))
    named = {"head": head, "target" if is_loss else "tokens": ids, "memory": work.memory}
    return Task(
        contender_of(ours),
        _contenders(work, contender_of),
        lambda contender, is_peer: error_of(work, contender(None, None), exact(), is_peer),
        softly.explain(hidden, operation=work.operation, **named),
        peers.CHOSEN_BY,
        {"products": bare_products(hidden.detach(), work.classes)} if hidden.is_cuda else {},
    )


def _contenders(
    work: Linear, contender_of: Callable[[peers.Function], Contender]
) -> dict[str, Callable[[], Contender]]:
    def made(make: Callable[[], peers.Function]) -> Contender:
        return contender_of(make())

    return {name: functools.partial(made, make) for name, make in peers.makers(work).items()}


def random_head(hidden: Any, classes: int) -> Any:
    return hidden.new_empty(classes, hidden.shape[-1]).normal_(0, 0.7 / hidden.shape[-1] ** 0.5)


def bare_products(hidden: Any, classes: int) -> Contender:
    """The logits and both gradients, for a head that is padded to where cuBLAS is quickest."""
    head = random_head(hidden, math.ceil(classes / _ALIGNED_CLASSES) * _ALIGNED_CLASSES)

    def products(_x: Any, _out: Any) -> Any:
        logits = hidden @ head.T
        return logits @ head, logits.T @ hidden

    return products


def _in_float64(work: Linear, hidden: Any, head: Any, ids: Any, upstreams: Any) -> list[Any]:
    wide = head.detach().double().requires_grad_(not work.frozen)
    results, of_hidden = [], []
    for start in range(0, len(ids), CHECKED_ROWS):
        rows = slice(start, start + CHECKED_ROWS)
        some = hidden[rows].detach().double().requires_grad_()
        logits = some @ wide.T
        logprobs = logits.log_softmax(1)
        own = -torch.nn.functional.nll_loss(logprobs, ids[rows], reduction="none")
        if work.operation == "linear_cross_entropy":
            new = -own.sum().view(1, 1) / (ids >= 0).sum()
            new.backward()
        else:
            new = torch.stack((own, -(logprobs.exp() * logprobs).sum(1), logits.logsumexp(1)))
            new.backward(upstreams[:, rows].double())
        results.append(new.detach())
        of_hidden.append(some.grad)
    whole = torch.cat(results, 1)
    values = whole.sum(1) if work.operation == "linear_cross_entropy" else whole
    return [each.float() for each in (*values, torch.cat(of_hidden), *[wide.grad] * (not work.frozen))]


def error_of(work: Linear, got: Iterable[Any], wanted: Iterable[Any], is_peer: bool) -> float:
    """The worst array's, in its norm. Each layer of a model may round a gradient once more."""
    roundings = _LOGIT_ROUNDINGS + work.layers
    bound = (roundings * 2.0 ** -FORMATS[work.dtype][0] + _SUM_ERROR) * (_PEER_SLACK if is_peer else 1)
    errors = [(a.float() - b).norm() / b.float().norm() for a, b in zip(got, wanted, strict=True)]
    return float(torch.stack(errors).max()) / bound


def _in_a_model(work: Linear, like: Any, ids: Any) -> Task:
    """Forward and backward of Qwen2.5-0.5B's architecture, which is held to the stock model's results."""
    import transformers

    import softly.transformers

    config = transformers.Qwen2Config(
        vocab_size=work.classes,
        hidden_size=work.shape[-1],
        intermediate_size=4864,
        num_hidden_layers=work.layers,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        use_cache=False,
    )
    with torch.device(like.device):
        stock = transformers.AutoModelForCausalLM.from_config(config, dtype=like.dtype).train()
    patched, head = softly.transformers.patch(copy.copy(stock)), stock.lm_head.weight  # they share weights
    shifted = torch.nn.functional.pad(ids[:, 1:], (0, 1), value=-100).flatten()

    def step_of(forward: Callable[[], Any]) -> Contender:
        def step(_x: Any, _out: Any) -> tuple[Any, ...]:
            loss = forward()
            loss.backward()
            gradient = head.grad
            stock.zero_grad()
            return loss.detach(), gradient

        return step

    def with_loss(function: peers.Function) -> Contender:
        return step_of(lambda: function(stock.model(ids).last_hidden_state.flatten(0, 1), head, shifted)[0])

    theirs = step_of(lambda: stock(ids, labels=ids).loss)
    wanted = functools.cache(lambda: theirs(None, None))
    return Task(
        step_of(lambda: patched(ids, labels=ids).loss),
        _contenders(work, with_loss) | {"pytorch": lambda: theirs},
        lambda contender, is_peer: error_of(work, contender(None, None), wanted(), is_peer),
        chosen_by=peers.CHOSEN_BY,
    )
