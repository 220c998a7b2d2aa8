"""A mean or a sum over each sample's rows, for the calls of losses and divergences that PyTorch composes."""

import math
from typing import Any

import torch

from softly._ops.op import Call
from softly._torch.rules import Batch


def is_well_reduced(batch: Batch, rank: int) -> bool:
    """Whether the axis, reduction and divisor are good, so that dropping the last two hides no error."""
    call, divisor = batch.call, batch.call["divisor"]
    if isinstance(divisor, torch.Tensor):
        is_divisor = batch.each("divisor").numel() == batch.size
    else:
        is_divisor = divisor is None or 0 <= divisor < math.inf
    reductions = ("mean", "sum", "none") if divisor is None else ("mean",)
    return bool(is_divisor and call["reduction"] in reductions and -rank <= call["axis"] < rank)


def given_divisors(call: Call, divisor: Any, like: Any) -> Any:
    """What each sample's sum is divided by, in float64, or None if its rows have to be counted."""
    given: Any = divisor if call["reduction"] == "mean" else 1
    if torch.is_tensor(given):
        return sums_of(given.double())
    return None if given is None else like.new_ones(1, dtype=torch.float64) * given


def sums_of(values: Any) -> Any:
    """Of each sample."""
    return values.unsqueeze(-1).flatten(1).sum(1)
