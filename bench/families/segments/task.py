"""Prepares softly and PyTorch Geometric for a softmax over segments, and checks both."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

import softly
from bench.families.segments.suites import lengths_of
from bench.families.softmax.reference import FORMATS
from bench.harness.contest import Contender, one_line
from bench.harness.workload import Measurement, Workload

# Its sums are chains as long as a segment.
_PEER_ERROR = 0.05


def relative_error(x: Any, index: Any, count: int, result: Any, dtype: str) -> tuple[float, float]:
    """The last head's worst error against float64: as a fraction of the bound, and of the value."""
    z, got = (array.reshape(len(x), -1)[:, -1].double() for array in (x, result))
    gaps = z.new_zeros(count).scatter_reduce(0, index, z, "amax", include_self=False)[index] - z
    weights = (-gaps).exp()
    exact = weights / z.new_zeros(count).index_add(0, index, weights)[index]
    steps = 16 + 2 * index.bincount()[index].log2() + 2 * gaps
    bound = steps * 2.0**-23 + (2.0 ** -FORMATS[dtype][0] if x.element_size() == 2 else 0)
    errors = ((got - exact).abs() / exact).nan_to_num(math.inf, math.inf)
    return float((errors / bound).max()), float(errors.max())


def admit(work: Workload, x: Any, peers: Collection[str], measurement: Measurement) -> dict[str, Contender]:
    """As `contest.admit`. softly is given the index, or else a grouping made beforehand."""
    import torch

    def tensor(array: Any) -> Any:
        return torch.from_numpy(array) if isinstance(array, np.ndarray) else array

    if work.threads:
        torch.set_num_threads(work.threads)
    logits = tensor(x)
    lengths = torch.from_numpy(lengths_of(work)).to(logits.device)
    index, count = torch.repeat_interleave(lengths), len(lengths)
    if work.shuffled:
        generator = torch.Generator(logits.device).manual_seed(0)
        index = index[torch.randperm(len(index), generator=generator, device=logits.device)]
    offsets, order = softly.group_segments(index, count)
    grouping = (
        {"index": index, "num_segments": count}
        if work.by_index
        else {"offsets": offsets, "order": order if work.shuffled else None}
    )

    contenders = {"softly": _bound(softly.segment_softmax, tensor, grouping)}
    error = relative_error(logits, index, count, contenders["softly"](x, None), work.dtype)[0]
    if not measurement.accept(error):
        return {}
    if "pytorch" not in peers or not work.with_peers:
        return contenders
    ways = {"pyg index": {"index": index, "num_nodes": count}} | (
        {} if work.shuffled or work.by_index else {"pyg ptr": {"ptr": offsets}}
    )
    for name, arguments in ways.items():
        try:
            from torch_geometric.utils import softmax

            if (
                relative_error(logits, index, count, softmax(logits, **arguments), work.dtype)[1]
                > _PEER_ERROR
            ):
                measurement.left_out[name] = "its result is wrong"
            else:
                contenders[name] = _bound(softmax, tensor, arguments)
        except Exception as problem:
            measurement.left_out[name] = one_line(problem)
    return contenders


def _bound(function: Any, convert: Any, arguments: dict[str, Any]) -> Contender:
    return lambda x, _out: function(convert(x), **arguments)
