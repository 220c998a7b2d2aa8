"""cross_entropy and token_stats for logits that are split along the vocabulary over a process group.

Every rank makes the same call with its own shard, and gets the same results. A call is one all-gather of a
few numbers a row, and its gradient needs no collective.
"""

from functools import partial
from typing import Any

import torch
import torch.distributed

from softly import _core
from softly._loss_calls import Call, Loss, Stats
from softly._losses import Reduction, TokenStats, dispatch, scale_in_place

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
    call = Loss(
        target, weight, divisor, axis, reduction, label_smoothing, z_loss, scale, softcap, ignore_index
    )
    in_place = scale_in_place(inplace_gradient, gradient_scale)
    return _on_shard(logits, call, vocab_start, vocab_size, group, in_place)[0]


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
    call = Stats(tokens, temperature, softcap, ignore_index)
    return TokenStats(*_on_shard(logits, call, vocab_start, vocab_size, group, None))


def _on_shard(logits: Any, call: Call, start: int, size: int, group: Any, in_place: Any) -> tuple[Any, ...]:
    if not isinstance(logits, torch.Tensor):
        raise TypeError(f"logits is of type {type(logits).__name__}; it must be a PyTorch tensor")
    if size is None:
        raise TypeError("vocab_size is None; it must be an integer")
    ranks = torch.distributed.get_world_size(group)
    if ranks < 1:
        raise ValueError("group does not have this rank; only its own ranks may call")
    call = call._replace(vocab_start=start, vocab_size=size)
    return dispatch(logits, call, partial(_exchange, group, ranks), in_place)


def _exchange(group: Any, ranks: int, state: torch.Tensor) -> Any:
    """Each rank merges all the states itself, in one order, and so all get the same bits."""
    states = state.new_empty((ranks, *state.shape))
    torch.distributed.all_gather_into_tensor(states.view(-1), state.view(-1), group=group)
    return _core.merge_loss_states(states)
