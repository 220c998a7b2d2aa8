"""What a plain loop of calls on the CPU hides: awkward logits, and a PyTorch program around the call."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import softly
from bench.families.softmax.reference import FORMATS
from bench.harness.contest import Contender, Peer
from bench.harness.workload import Workload

_HEAD_SIZE = 64


def make_awkward(work: Workload, x: NDArray[Any]) -> None:
    """Turns ordinary rows into the workload's."""
    if work.logits == "subnormal results":
        bits, least_exponent = FORMATS[work.dtype]
        x[...] = x / 6 + math.log(2) * (least_exponent - bits / 2)
        x[..., 0] = 0
    elif work.logits == "mostly -inf":
        x[x < 4] = -np.inf
        x[..., 0] = 0
    else:
        x[...] = -np.inf


def between_products(work: Workload, x: NDArray[Any]) -> tuple[Contender, Peer]:
    """Attention in PyTorch, with softly's softmax and with PyTorch's. `x` becomes its scores."""
    import torch

    torch.set_num_threads(work.threads)
    torch.manual_seed(0)
    *batch, rows, columns = work.shape
    queries, keys = torch.randn(*batch, rows, _HEAD_SIZE) * 3 / 8, torch.randn(*batch, _HEAD_SIZE, columns)
    values, scores = torch.randn(*batch, columns, _HEAD_SIZE), torch.from_numpy(x)

    def attention(softmax: Callable[[Any, int], Any]) -> Contender:
        def run(_x: Any, _out: Any) -> Any:
            weights = softmax(torch.matmul(queries, keys, out=scores), -1)
            torch.matmul(weights, values)
            return weights

        return run

    return attention(softly.softmax), lambda *_: attention(torch.softmax)
