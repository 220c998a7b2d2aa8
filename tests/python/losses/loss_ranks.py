"""Checks the losses on logits that are split over the ranks."""

import math
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import softly.distributed
from ranks import SIZE, SPLITS, assert_same_on_every_rank, run_on_every_rank

TARGET = torch.tensor([[300, -100, 150], [170, 200, 299]])


def whole(dtype, masked=0):
    x = 3 * torch.randn(2, 3, SIZE, generator=torch.Generator().manual_seed(0))
    x[1, 2, : min(masked, 299)] = -math.inf
    return x.to(dtype).requires_grad_()


def shard_of(x, start, width, padding):
    return torch.nn.functional.pad(x.detach(), (0, SIZE), value=padding)[..., start : start + width]


def with_gradient(results, x):
    results = results if isinstance(results, tuple) else (results,)
    return results, torch.autograd.grad(sum(result.sin().sum() for result in results), x)[0]


def check_split(widths, name, ids, options, masks):
    start, width = sum(widths[: dist.get_rank()]), widths[dist.get_rank()]
    function, place = getattr(softly.distributed, name), {"vocab_start": start, "vocab_size": SIZE}
    for dtype in (torch.float64, torch.bfloat16):
        x = whole(dtype, widths[0] if masks else 0)
        shard = shard_of(x, start, width, math.nan).requires_grad_()
        with mock.patch.object(dist, "all_gather_into_tensor", wraps=dist.all_gather_into_tensor) as gather:
            results, gradient = with_gradient(function(shard + 0, ids, **place, **options), shard)
        gather.assert_called_once()
        assert gather.call_args.args[1].numel() == 6 * (8 + ids.numel() // 6)
        assert_same_on_every_rank(results)
        wanted, whole_gradient = with_gradient(getattr(softly, name)(x + 0, ids, **options), x)
        tolerance = {"rtol": 1e-12, "atol": 1e-13} if dtype == torch.float64 else {}
        torch.testing.assert_close(results, tuple(wanted), **tolerance)
        torch.testing.assert_close(gradient, shard_of(whole_gradient, start, width, 0), **tolerance)


def check_groups_and_refusals():
    rank, x = dist.get_rank(), whole(torch.float32)
    alone = dist.new_group([1])
    if rank == 1:
        loss = softly.distributed.cross_entropy(x, TARGET, vocab_start=0, vocab_size=SIZE, group=alone)
        assert loss == softly.cross_entropy(x, TARGET)
        with pytest.raises(ValueError, match="no second derivative"):
            torch.autograd.grad(loss, x, create_graph=True)
    else:
        with pytest.raises(ValueError, match="group does not have this rank"):
            softly.distributed.cross_entropy(x, TARGET, vocab_start=0, vocab_size=SIZE, group=alone)
    # Every rank raises these, so none is left waiting.
    with pytest.raises(ValueError, match="target holds 300; with 300 classes"):
        softly.distributed.cross_entropy(x, TARGET, vocab_start=rank * SIZE, vocab_size=300)
    with pytest.raises(ValueError, match="the shards must hold each class once"):
        softly.distributed.token_stats(x, TARGET, vocab_start=0, vocab_size=SIZE)


def check():
    options = {"weight": torch.linspace(1, 2, SIZE), "label_smoothing": 0.1, "z_loss": 0.01, "softcap": 9.0}
    temperature = torch.tensor([[0.5], [2.0]])
    for widths in SPLITS[dist.get_world_size()]:
        check_split(widths, "cross_entropy", TARGET, {"reduction": "none"}, masks=True)
        check_split(widths, "cross_entropy", TARGET, options, masks=False)
        check_split(widths, "cross_entropy", TARGET, {"inplace_gradient": True, "divisor": 9}, masks=True)
        check_split(widths, "token_stats", TARGET, {"temperature": temperature}, masks=True)
        check_split(widths, "token_stats", torch.arange(0, 288, 12).view(2, 3, 4), {}, masks=False)
    check_groups_and_refusals()


if __name__ == "__main__":
    run_on_every_rank(check)
