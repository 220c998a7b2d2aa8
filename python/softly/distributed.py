"""cross_entropy and token_stats for logits that are split along the vocabulary over a process group.

Every rank makes the same call with its own shard, and gets the same results. A call is one all-gather of a
few numbers a row, and its gradient needs no collective.
"""

from typing import Any

import torch
import torch.distributed

from softly import _core
from softly._losses import Reduction, TokenStats, is_in_place
from softly._ops.losses import CROSS_ENTROPY, MERGE_STATES, TOKEN_STATS
from softly._ops.op import Call, Op
from softly._torch import in_place, route

__all__ = ["cross_entropy", "token_stats"]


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
    call = route.uncompiled(_with_whole_state)(CROSS_ENTROPY, call, vocab_start, vocab_size, group)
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
    call = route.uncompiled(_with_whole_state)(TOKEN_STATS, call, vocab_start, vocab_size, group)
    return TokenStats(*route.uncompiled(route.eager)(TOKEN_STATS, call)[:3])


def _with_whole_state(op: Op, call: Call, start: int, size: int, group: Any) -> Call:
    """The call on this rank's shard, with each row's state over the whole vocabulary."""
    if not isinstance(call["logits"], torch.Tensor):
        raise TypeError(f"logits is of type {type(call['logits']).__name__}; it must be a PyTorch tensor")
    if size is None:
        raise TypeError("vocab_size is None; it must be an integer")
    if route.needs_operator(route.tensors_of(call)):
        raise TypeError("logits is being traced or transformed; softly.distributed runs only outside of that")
    ranks = torch.distributed.get_world_size(group)
    if ranks < 1:
        raise ValueError("group does not have this rank; only its own ranks may call")
    call = {**call, "vocab_start": start, "vocab_size": size}
    state = _core.run(op, {**call, "wants_state": "only"})[-1]
    # Each rank merges all the states itself, in one order, and so all get the same bits.
    states = state.new_empty((ranks, *state.shape))
    torch.distributed.all_gather_into_tensor(states.view(-1), state.view(-1), group=group)
    return {**call, "state": _core.run(MERGE_STATES, {"states": states})[0]}
