"""The suites of segments, with their lengths and their speed targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from bench.harness.workload import LEAST_LEAD, Case, Suite, Workload

_MEAN_LENGTH = 96
_LONGEST = 50_000


@dataclass(frozen=True)
class Segments(Workload):
    task = "bench.families.segments.task"
    name = ""

    operation: str = "softmax"
    segments: Literal["", "skewed", "extreme"] = ""  # of axis 0
    shuffled: bool = False  # their items
    by_index: bool = False  # each call groups them

    @property
    def details(self) -> Sequence[str]:
        return f"{self.segments} segments", "shuffled" * self.shuffled, "by index" * self.by_index


def lengths_of(work: Segments) -> NDArray[Any]:
    """Skewed ones are log-normal. Extreme ones are threes, but for one with ten items in thirteen."""
    items = work.shape[0]
    if work.segments == "extreme":
        threes = items // 13
        return np.insert(np.full(threes, 3), threes // 2, items - 3 * threes)
    shares = np.random.default_rng(0).lognormal(0, 1.8, max(items // _MEAN_LENGTH, 1))
    lengths: NDArray[np.int64] = np.minimum(shares * (items / shares.sum()), _LONGEST).astype(np.int64)
    # What rounding and the limit took goes evenly to the shorter ones.
    shorter = np.flatnonzero(lengths < _LONGEST // 2)
    each, more = divmod(items - lengths.sum(), len(shorter))
    lengths[shorter] += each + (np.arange(len(shorter)) < more)
    return lengths


def _ungrouped(graph: Segments) -> Iterator[Segments]:
    yield replace(graph, shuffled=True)
    for shape, shuffled in product((graph.shape, graph.shape[:1]), (False, True)):
        yield replace(graph, shape=shape, shuffled=shuffled, by_index=True)


def cuda_segments() -> Iterator[Case]:
    graph = Segments("cuda", "f32", (48_000_000, 8), 0, segments="skewed")
    yield Case(graph, {"copies": 2})
    yield Case(replace(graph, shape=(48_000_000,)), {"copies": 3})
    yield Case(replace(graph, shape=(13_000_000,), segments="extreme"), {"copies": 3})
    yield Case(replace(graph, dtype="bf16"))
    for work in _ungrouped(graph):
        is_one_shuffled_head = work.shuffled and len(work.shape) == 1
        yield Case(work, {"pyg": 1.2, "lead": LEAST_LEAD} if is_one_shuffled_head else {})


def cpu_segments(threads: int) -> Iterator[Case]:
    graph = Segments("cpu", "f32", (2_400_000, 8), 0, threads=threads, segments="skewed")
    yield Case(graph, {"lead": 3})
    yield Case(replace(graph, shape=(4_800_000,)), {"lead": 3})
    yield Case(replace(graph, shape=(13_000_000,), segments="extreme"), {"lead": 3})
    for work in _ungrouped(graph):
        yield Case(work, {"lead": 1.1 if work.shuffled and len(work.shape) == 1 else 3})


SUITES = [Suite("segments", "cuda", cuda_segments), Suite("cpu-segments", "cpu", cpu_segments)]
