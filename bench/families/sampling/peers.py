"""Sampling as careful NumPy and PyTorch code does it: each does only the work that its settings need.

Both draw by a search of the running sum, which on a CPU is quicker than `choice` or `multinomial`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.families.sampling.reference import Filter
from bench.harness.peers import pytorch_for
from bench.harness.workload import Workload

# From a uniform number for each row to a token for each.
Sampler = Callable[[NDArray[np.float32]], Any]


def sorts(settings: Filter) -> bool:
    return settings.top_k > 0 or settings.top_p < 1


def numpy(x: NDArray[Any], filters: Sequence[Filter]) -> Sampler:
    """A row at a time, so that each pass finds it in the cache."""
    rows = [(row, filters[index % len(filters)]) for index, row in enumerate(x)]
    return lambda uniforms: [_numpy_row(*row, uniform) for row, uniform in zip(rows, uniforms, strict=True)]


def _numpy_row(row: NDArray[Any], settings: Filter, uniform: np.float32) -> Any:
    if settings.temperature == 0:
        return row.argmax()
    values = row
    if sorts(settings):
        # Sorting values is several times quicker than sorting indices, and one token is easily found again.
        highest = np.partition(row, -settings.top_k)[-settings.top_k :] if settings.top_k else row
        values = np.sort(highest)[::-1]
    weights = values - (values[0] if sorts(settings) else values.max())
    if settings.temperature != 1:
        weights /= settings.temperature
    np.exp(weights, out=weights)
    if settings.min_p:
        weights *= weights >= settings.min_p
    running = weights.cumsum(out=weights)
    total = running[running.searchsorted(settings.top_p * running[-1])]
    place = running.searchsorted(uniform * total)
    if not sorts(settings):
        return place
    tied = np.flatnonzero(row == values[place])
    return tied[place % len(tied)]


def pytorch(work: Workload, filters: Sequence[Filter]) -> Callable[[Any, Any], Any]:
    """From tensors of logits and uniform numbers to tokens. Rows that share their settings go together."""
    torch = pytorch_for(work)

    def draw(rows: Any, settings: Filter, uniforms: Any) -> Any:
        if settings.temperature == 0:
            return rows.argmax(1, keepdim=True)
        ids = None
        if sorts(settings):
            rows, ids = rows.topk(settings.top_k) if settings.top_k else rows.sort(descending=True)
        probs = (rows if settings.temperature == 1 else rows / settings.temperature).softmax(1)
        if settings.min_p:
            probs *= probs >= settings.min_p * probs.amax(1, keepdim=True)
        running = probs.cumsum_(1)
        total = running[:, -1:]
        if settings.top_p < 1:
            total = running.gather(1, torch.searchsorted(running, settings.top_p * total))
        places = torch.searchsorted(running, uniforms * total)
        return places if ids is None else ids.gather(1, places)

    count = len(filters)

    def run(logits: Any, uniforms: Any) -> Any:
        column = torch.as_tensor(uniforms[:, None])
        if count == 1:
            return draw(logits, filters[0], column)
        tokens = logits.new_empty(len(logits), 1, dtype=torch.int64)
        for first, settings in enumerate(filters[: len(logits)]):
            tokens[first::count] = draw(logits[first::count], settings, column[first::count])
        return tokens

    return run
