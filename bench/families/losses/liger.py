"""Liger Kernel's cross-entropy as a peer, in a form that a CUDA graph can capture."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from bench.families.losses.suites import Loss
from bench.harness.contest import Unsupported

# From logits and their ids to the loss.
LossOf = Callable[[Any, Any], Any]


def liger_loss(work: Loss) -> LossOf:
    if work.operation != "cross_entropy":
        raise Unsupported("it has no entropy")
    if len(work.shape) != 2:
        raise Unsupported("it takes the classes along the last axis only")
    from liger_kernel.transformers import LigerCrossEntropyLoss

    loss_of: LossOf = LigerCrossEntropyLoss(
        label_smoothing=work.label_smoothing, softcap=work.softcap, lse_square_scale=work.z_loss
    )
    return loss_of


def without_waits(loss_of: LossOf) -> LossOf:
    """Each time that it reads a tensor's value on the host, it gets the value that its first call read.

    Liger reads only the count and the range of the ids, which are the same in each call. All its kernels
    still run, so it is timed as the others are: by its work on the GPU, without the host's.
    """
    values: list[Any] = []

    class Remembering(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.places = itertools.count()

        def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if function not in (torch.Tensor.item, torch.Tensor.__bool__):
                return function(*args, **(kwargs or {}))
            if (place := next(self.places)) == len(values):
                values.append(function(*args))
            return values[place]

    def call(x: Any, ids: Any) -> Any:
        with Remembering():
            return loss_of(x, ids)

    return call
