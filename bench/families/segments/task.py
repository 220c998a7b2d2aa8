"""Prepares softly and PyTorch Geometric for a softmax over segments, and checks both."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

import softly
from bench.families.segments.suites import Segments, lengths_of
from bench.harness.accuracy import FORMATS
from bench.harness.contest import Contender, Slot, Task
from bench.harness.peers import compile_afresh, pytorch_for

# PyTorch Geometric's sums are chains as long as a segment.
_PEER_RELATIVE_ERROR = 0.05


def prepare(work: Segments, slots: Sequence[Slot]) -> Task:
    """softly is given the index, or else a grouping made beforehand."""
    pytorch_for(work)
    logits = torch.as_tensor(slots[0][0])
    lengths = torch.from_numpy(lengths_of(work)).to(logits.device)
    index, count = torch.repeat_interleave(lengths), len(lengths)
    if work.shuffled:
        generator = torch.Generator(logits.device).manual_seed(0)
        index = index[torch.randperm(len(index), generator=generator, device=logits.device)]
    offsets, order = softly.group_segments(index, count)
    grouping: dict[str, Any] = {"offsets": offsets, "order": order if work.shuffled else None}
    if work.by_index:
        grouping = {"index": index, "num_segments": count}

    def error(contender: Contender, is_peer: bool) -> float:
        """That of the last head."""
        z, got = (array.reshape(len(index), -1)[:, -1].double() for array in (logits, contender(*slots[0])))
        gaps = z.new_zeros(count).scatter_reduce(0, index, z, "amax", include_self=False)[index] - z
        weights = (-gaps).exp()
        exact = weights / z.new_zeros(count).index_add(0, index, weights)[index]
        steps = 16 + 2 * index.bincount()[index].log2() + 2 * gaps
        bound = steps * 2.0**-23 + (2.0 ** -FORMATS[work.dtype][0] if logits.element_size() == 2 else 0)
        errors = ((got - exact).abs() / exact).nan_to_num(math.inf, math.inf)
        return float((errors / (_PEER_RELATIVE_ERROR if is_peer else bound)).max())

    def ours(x: Any, _out: Any) -> Any:
        return softly.segment_softmax(torch.as_tensor(x), **grouping)

    peers: dict[str, Callable[[], Contender]] = {"pyg index": partial(_pyg, index=index, num_nodes=count)}
    if not work.shuffled and not work.by_index:
        peers["pyg ptr"] = partial(_pyg, ptr=offsets)
    compiled = {"compiled": partial(_compiled_pyg, work, index, count)}
    return Task(ours, peers | compiled, error, chosen_by=dict.fromkeys(peers, "pytorch"))


def _compiled_pyg(work: Segments, index: Any, count: int) -> Contender:
    """It is given the index, since the compiler cannot look inside the reductions that `ptr` leads to."""
    from torch_geometric.utils import softmax

    function = compile_afresh(work, lambda x: softmax(x.float(), index, num_nodes=count).to(x.dtype))
    return lambda x, _out: function(torch.as_tensor(x))


def _pyg(**grouping: Any) -> Contender:
    from torch_geometric.utils import softmax

    return lambda x, _out: softmax(torch.as_tensor(x), **grouping)
