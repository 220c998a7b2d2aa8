"""Prepares a program of JAX with softly's calls, one with XLA's own, and the calls from PyTorch."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch

import softly
from bench.families.jitted.suites import Jitted
from bench.harness.accuracy import FORMATS, PEER_SLACK
from bench.harness.contest import Contender, Slot, Task

# From logits, and the other array that the operation takes, to its result.
Function = Callable[[Any, Any], Any]

_SCALE, _TOP_K, _SEGMENT = 0.125, 50, 128
_OURS: dict[str, Function] = {
    "softmax": lambda x, _: softly.softmax(x),
    "attention": lambda x, _: softly.softmax(x, scale=_SCALE, causal=True),
    "cross_entropy": softly.cross_entropy,
    "kl_divergence": lambda x, teacher: softly.kl_divergence(teacher, x),
    "segment_softmax": lambda x, offsets: softly.segment_softmax(x, offsets=offsets),
    "sample": lambda x, uniform: softly.sample(x, top_k=_TOP_K, uniform=uniform),
}


def prepare(work: Jitted, slots: Sequence[Slot]) -> Task:
    """A contender gives each call's result, or else its gradient. Other suites check PyTorch's calls."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    first = torch.as_tensor(slots[0][0])
    tensors = [first.roll(call, 0) for call in range(work.calls)]
    other, ours = _other_array(work, first), _OURS[work.operation]
    from_pytorch = _from_pytorch(work, ours, tensors, other)
    expected = from_pytorch(*slots[0])[-1].clone()
    arrays = [jax.dlpack.from_dlpack(each) for each in (other, *tensors)]

    def from_jax(function: Function) -> Contender:
        def step(x: Any, other: Any) -> Any:
            if not work.gradient:
                return function(x, other)
            result, backward = jax.vjp(lambda x: function(x, other), x)
            return result, backward(other if result.ndim else jnp.ones_like(result))[0]

        program = jax.jit(lambda other, *logits: [step(x, other) for x in logits])
        running: list[Any] = []

        def start(*_: Any) -> Any:
            """It waits for the run before, so that the GPU never idles, as in a training loop."""
            running.append(program(*arrays))
            jax.block_until_ready(running.pop(0) if len(running) > 1 else None)
            return jax.tree.leaves(running[0])

        return start

    def error(contender: Contender, is_peer: bool) -> float:
        found = torch.from_dlpack(contender(*slots[0])[-1])
        if not found.is_floating_point():  # a peer's sums of floats may move a draw
            return float((found != expected).float().mean()) / (0.02 if is_peer else 1e-9)
        rounding = 2.0 ** -FORMATS[work.dtype][0] * (PEER_SLACK if is_peer else 1)
        return (
            float((found - expected).norm(dtype=torch.float32) / expected.norm(dtype=torch.float32))
            / rounding
        )

    peers = {"jax": lambda: from_jax(functools.partial(_by_xla, work.operation))}
    return Task(from_jax(ours), peers, error, yardsticks={"usual": from_pytorch})


def _other_array(work: Jitted, x: Any) -> Any:
    rows, classes = x.shape[0], x.shape[-1]
    if work.operation == "cross_entropy":
        return torch.randint(classes, (rows,), dtype=torch.int32, device=x.device)
    if work.operation == "segment_softmax":
        return torch.arange(0, rows + _SEGMENT, _SEGMENT, dtype=torch.int32, device=x.device).clamp(max=rows)
    return torch.rand(rows, device=x.device) if work.operation == "sample" else x + torch.randn_like(x) * 2


def _from_pytorch(work: Jitted, function: Function, tensors: Sequence[Any], other: Any) -> Contender:
    """On a GPU it replays a graph, and so takes the kernels' time alone."""

    def step(x: Any) -> Any:
        result = function(x := x.detach().requires_grad_(work.gradient), other)
        return torch.autograd.grad(result, x, other if result.ndim else None)[0] if work.gradient else result

    results = [step(x) for x in tensors]
    if not other.is_cuda:
        return lambda *_: [step(x) for x in tensors]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [step(x) for x in tensors]

    def replay(*_: Any) -> Any:
        graph.replay()
        return results

    return replay


def _by_xla(operation: str, x: Any, other: Any) -> Any:
    wide = x.astype(jnp.float32)
    if operation == "softmax":
        return jax.nn.softmax(wide).astype(x.dtype)
    if operation == "attention":
        return jax.nn.softmax(wide * _SCALE, where=jnp.tri(x.shape[-1], dtype=bool)).astype(x.dtype)
    if operation == "cross_entropy":
        return (jax.nn.logsumexp(wide, 1) - jnp.take_along_axis(wide, other[:, None], 1)[:, 0]).mean()
    if operation == "kl_divergence":
        teacher = jax.nn.log_softmax(other.astype(jnp.float32))
        return (jnp.exp(teacher) * (teacher - jax.nn.log_softmax(wide))).sum(1).mean()
    if operation == "segment_softmax":
        index, count = jnp.searchsorted(other, jnp.arange(len(x)), "right") - 1, len(other) - 1
        weights = jnp.exp(wide - jax.ops.segment_max(wide, index, count, indices_are_sorted=True)[index])
        return weights / jax.ops.segment_sum(weights, index, count, indices_are_sorted=True)[index]
    values, ids = jax.lax.top_k(wide, min(_TOP_K, x.shape[1]))
    ids, shares = jax.lax.sort_key_val(ids, jax.nn.softmax(values))
    return jnp.take_along_axis(
        ids, (shares.cumsum(1) <= other[:, None]).sum(1, keepdims=True), 1, mode="clip"
    )[:, 0]
