"""The losses for logits, or a head, that is split along the vocabulary over a process group.

Every rank makes the same call with its own shard, and gets the same results. The ranks gather a few numbers a
row, and logits never travel.
"""

from typing import Any

import torch
import torch.distributed

from softly import _core
from softly._heads.shard import Shard
from softly._losses import Reduction, TokenStats, is_in_place
from softly._ops.losses import CROSS_ENTROPY, TOKEN_STATS
from softly._ops.op import Call, Op
from softly._torch import in_place, linear, route

__all__ = ["cross_entropy", "linear_cross_entropy", "linear_token_stats", "token_stats"]


def cross_entropy(
    logits: torch.Tensor,
    target: torch.Tensor,
    axis: int = -1,
    *,
    vocab_start: int,
    vocab_size: int,
    group: torch.distributed.ProcessGroup | None = None,
    reduction: Reduction = "mean",
    weight: torch.Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    divisor: float | torch.Tensor | None = None,
    inplace_gradient: bool = False,
    gradient_scale: float | torch.Tensor | None = None,
) -> torch.Tensor:
    """`softly.cross_entropy` of the whole vocabulary, which is differentiable to this rank's shard.

    Args:
        logits: This rank's classes, which may be none.
        target: Classes of the whole vocabulary, the same on every rank.
        vocab_start: The class that the shard starts with.
        vocab_size: The number of classes. What a shard holds from there on is padding, which is not read.
        group: The ranks that hold the shards. By default, all.
        weight: One for each class of the whole vocabulary.

    The other arguments are those of `softly.cross_entropy`, and are the same on every rank.
    """
    options = (weight, ignore_index, label_smoothing, z_loss, scale, softcap, divisor)
    call = CROSS_ENTROPY.call_of((logits, target, axis, reduction, None, *options))
    overwrites = is_in_place(inplace_gradient, gradient_scale)
    call = route.uncompiled(_with_whole_state)(CROSS_ENTROPY, call, Shard(vocab_start, vocab_size, group))
    if overwrites:
        return route.uncompiled(in_place.cross_entropy)(call, gradient_scale)[0]
    return route.uncompiled(route.eager)(CROSS_ENTROPY, call)[0]


def token_stats(
    logits: torch.Tensor,
    tokens: torch.Tensor,
    *,
    vocab_start: int,
    vocab_size: int,
    group: torch.distributed.ProcessGroup | None = None,
    temperature: float | torch.Tensor = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
) -> TokenStats:
    """`softly.token_stats` of the whole vocabulary. The shard is described as for `cross_entropy`."""
    call = TOKEN_STATS.call_of((logits, tokens, None, temperature, softcap, ignore_index))
    call = route.uncompiled(_with_whole_state)(TOKEN_STATS, call, Shard(vocab_start, vocab_size, group))
    return TokenStats(*route.uncompiled(route.eager)(TOKEN_STATS, call)[:3])


def linear_cross_entropy(
    hidden: torch.Tensor,
    head_shard: torch.Tensor,
    target: torch.Tensor,
    head_bias: torch.Tensor | None = None,
    logits_dtype: torch.dtype | None = None,
    memory: int | None = None,
    *,
    vocab_start: int,
    vocab_size: int,
    group: torch.distributed.ProcessGroup | None = None,
    reduction: Reduction = "mean",
    weight: torch.Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    divisor: float | torch.Tensor | None = None,
) -> torch.Tensor:
    """`softly.linear_cross_entropy` of the whole vocabulary.

    `head_shard` and `head_bias` have this rank's classes, which are described as for `cross_entropy`.
    `hidden` is the same on every rank, and backward sums its gradient over them.
    """
    arrays = (hidden, head_shard, head_bias, logits_dtype, memory, None)
    options = (target, reduction, weight, ignore_index, label_smoothing, z_loss, scale, softcap, divisor)
    call = linear.CROSS_ENTROPY.call_of((*arrays, *options))
    return route.uncompiled(_on_shard)(linear.CROSS_ENTROPY, call, Shard(vocab_start, vocab_size, group))[0]


def linear_token_stats(
    hidden: torch.Tensor,
    head_shard: torch.Tensor,
    tokens: torch.Tensor,
    head_bias: torch.Tensor | None = None,
    logits_dtype: torch.dtype | None = None,
    memory: int | None = None,
    *,
    vocab_start: int,
    vocab_size: int,
    group: torch.distributed.ProcessGroup | None = None,
    temperature: float | torch.Tensor = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
) -> TokenStats:
    """`softly.linear_token_stats` of the whole vocabulary, on a shard as for `linear_cross_entropy`."""
    arrays = (hidden, head_shard, head_bias, logits_dtype, memory, None)
    call = linear.TOKEN_STATS.call_of((*arrays, tokens, temperature, softcap, ignore_index))
    results = route.uncompiled(_on_shard)(linear.TOKEN_STATS, call, Shard(vocab_start, vocab_size, group))
    return TokenStats(*results[:3])


def _with_whole_state(op: Op, call: Call, shard: Shard) -> Call:
    """The call on this rank's shard, with each row's state over the whole vocabulary."""
    _check(call, shard)
    call = {**call, "vocab_start": shard.start, "vocab_size": shard.size}
    return {**call, "state": shard.merged(_core.run(op, {**call, "wants_state": "only"})[-1])}


def _on_shard(op: Op, call: Call, shard: Shard) -> tuple[Any, ...]:
    _check(call, shard)
    return route.eager(op, {**linear.completed(call), "shard": shard})


def _check(call: Call, shard: Shard) -> None:
    name, first = next(iter(call.items()))
    if not isinstance(first, torch.Tensor):
        raise TypeError(f"{name} is of type {type(first).__name__}; it must be a PyTorch tensor")
    if shard.size is None:
        raise TypeError("vocab_size is None; it must be an integer")
    if route.needs_operator(route.tensors_of(call)):
        raise TypeError(
            f"{name} is being traced or transformed; softly.distributed runs only outside of that"
        )
    if shard.ranks() < 1:
        raise ValueError("group does not have this rank; only its own ranks may call")
