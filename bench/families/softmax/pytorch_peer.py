"""PyTorch's own operations as a peer, on either device."""

from typing import Any

import torch

from bench.harness.contest import Contender
from bench.harness.workload import Workload


def eager(work: Workload, _x: Any, _out: Any) -> Contender:
    axis, widen = work.axis, work.widen
    if work.whole_call:
        plain = getattr(torch, work.operation)
        return lambda x, out: plain(x, axis)
    if work.operation == "logsumexp":
        return lambda x, out: torch.logsumexp(x, axis, out=out)
    kernel = getattr(torch, f"_{work.operation}")  # the one that takes `out`
    return lambda x, out: kernel(x, axis, widen, out=out)
