"""Checks the losses from hidden states on a head that is split over the ranks."""

import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from linear_cases import operands, two_steps, with_gradients

import softly.distributed
from ranks import SIZE, SPLITS, assert_same_on_every_rank, run_on_every_rank


def shard_of(array, widths, padding):
    start = sum(widths[: dist.get_rank()])
    padded = torch.cat([array.detach(), torch.full_like(array, padding)])
    return padded[start : start + widths[dist.get_rank()]]


def check_split(widths, name, size, options, frozen=False):
    arrays, ids = operands(*size, SIZE)
    own = [arrays[0], *(shard_of(array, widths, math.nan) for array in arrays[1:])]
    for array in (*arrays[1:], *own[1:]):
        array.requires_grad_(not frozen)
    wanted, (of_hidden, *of_head) = with_gradients(two_steps(name, arrays, ids, **options), arrays)
    gradients = of_hidden, *(shard_of(gradient, widths, 0) for gradient in of_head)
    place = {"vocab_start": sum(widths[: dist.get_rank()]), "vocab_size": SIZE}

    def run(memory):
        function = getattr(softly.distributed, f"linear_{name}")
        return with_gradients(function(*own[:2], ids, own[2], memory=memory, **place, **options), own)

    with pytest.raises(ValueError, match="this call needs at least") as refusal:
        run(1)
    least = int(str(refusal.value).split()[-2])
    assert_same_on_every_rank([torch.tensor(least)])
    for memory in (None, least, least * 3 // 2, 2 * least):
        with (
            mock.patch.object(dist, "all_gather_into_tensor", wraps=dist.all_gather_into_tensor) as gather,
            mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as add,
        ):
            got = run(memory)
        torch.testing.assert_close(got, (wanted, gradients), rtol=1e-10, atol=1e-11)
        assert_same_on_every_rank([*got[0], got[1][0]])
        # Only the rows' states travel, and the hidden states' gradient.
        assert sum(call.args[1].numel() for call in gather.call_args_list) <= 9 * ids.numel()
        assert sum(
            call.args[0].is_floating_point() and call.args[0].numel() for call in add.call_args_list
        ) <= (of_hidden.numel())


def check_the_sum_over_ranks_is_rounded_once():
    (hidden, head), target = operands(600, 16, SIZE, torch.bfloat16, bias=False)
    widths = SPLITS[dist.get_world_size()][0]
    place = {"vocab_start": sum(widths[: dist.get_rank()]), "vocab_size": SIZE}
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as add:
        loss = softly.distributed.linear_cross_entropy(hidden, shard_of(head, widths, 0), target, **place)
        got = with_gradients(loss, [hidden])
    assert add.call_args.args[0].dtype == torch.float32
    wanted = with_gradients(softly.linear_cross_entropy(hidden, head.detach(), target), [hidden])
    torch.testing.assert_close(got, wanted, rtol=2**-7, atol=1e-5)


def check_refusals():
    """Every rank raises these, so none is left waiting."""
    (hidden, head), target = operands(9, 4, SIZE, bias=False, ignored=0)
    place = {"vocab_start": SIZE * dist.get_rank(), "vocab_size": SIZE}
    with pytest.raises(ValueError, match="target holds 301"):
        softly.distributed.linear_cross_entropy(hidden, head, target.clamp(SIZE), **place)
    with pytest.raises(ValueError, match="the shards must hold each class once"):
        softly.distributed.linear_token_stats(hidden, head, target, vocab_start=0, vocab_size=SIZE)


def check():
    options = {"weight": torch.linspace(1, 2, SIZE), "label_smoothing": 0.1, "z_loss": 0.01, "softcap": 9.0}
    for widths in SPLITS[dist.get_world_size()]:
        for size in [((3, 401), 12), (70, 200)]:
            check_split(widths, "cross_entropy", size, options)
            check_split(widths, "cross_entropy", size, {"reduction": "none"})
            check_split(widths, "cross_entropy", size, {"reduction": "none"}, frozen=True)
            check_split(widths, "token_stats", size, {"temperature": 0.7})
    check_the_sum_over_ranks_is_rounded_once()
    check_refusals()


if __name__ == "__main__":
    run_on_every_rank(check)
