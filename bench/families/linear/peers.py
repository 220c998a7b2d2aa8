"""The other ways from hidden states, a head and ids to the results."""

from collections.abc import Callable
from typing import Any

import torch

from bench.families.linear.suites import Linear
from bench.families.losses.task import fused_token_stats
from bench.harness.contest import Unsupported
from bench.harness.peers import compile_afresh

Function = Callable[[Any, Any, Any], tuple[Any, ...]]

# The peer that `--peers` must choose, for one whose own name it does not know.
CHOSEN_BY = {"liger with an f32 sum": "liger"}


def makers(work: Linear) -> dict[str, Callable[[], Function]]:
    return {
        "pytorch": lambda: two_steps(work),
        "compiled": lambda: compile_afresh(work, two_steps(work)),
        "liger": lambda: _liger(work, None),
        "liger with an f32 sum": lambda: _liger(work, torch.float32),
    }


def two_steps(work: Linear) -> Function:
    """It widens the logits, as trainers do."""

    def results(hidden: Any, head: Any, ids: Any) -> tuple[Any, ...]:
        logits = torch.nn.functional.linear(hidden, head)
        if work.operation == "linear_token_stats":
            return fused_token_stats(logits, ids)
        return (torch.nn.functional.cross_entropy(logits.float(), ids),)

    return results


def _liger(work: Linear, sums: Any) -> Function:
    if work.operation != "linear_cross_entropy":
        raise Unsupported("it has no entropy")
    from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

    loss = LigerFusedLinearCrossEntropyLoss(accum_dtype=sums)
    return lambda hidden, head, ids: (loss(head, hidden, ids),)
