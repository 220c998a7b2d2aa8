"""The cases of the suite cpu-sampling: their logits, their settings and their targets."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.real_logits import VOCABULARY, has_real_logits, real_logits
from bench.sampling_reference import Filter
from bench.workload import Case, Metric, Workload

_TOKENS = 128256
_BATCH = 32
_TEMPERATURE = 0.8

_PLAIN, _TOP_K, _TOP_P, _MIXED = "temperature only", "top-k 50, top-p 0.9", "top-p 0.9", "mixed settings"
# The rows of a batch take turns at a sampler's filters.
SAMPLERS = {
    _PLAIN: [Filter(_TEMPERATURE)],
    _TOP_K: [Filter(top_k=50, top_p=0.9)],
    _TOP_P: [Filter(top_p=0.9)],
    _MIXED: [
        Filter(temperature=0),
        Filter(_TEMPERATURE),
        Filter(_TEMPERATURE, top_k=50, top_p=0.9),
        Filter(_TEMPERATURE, top_p=0.95),
        Filter(top_k=1000),
        Filter(min_p=0.05),
    ],
}
_REAL, _FLAT, _EQUAL = "DistilGPT2", "nearly flat", "all equal"


def logits_of(work: Workload, normal: NDArray[Any]) -> NDArray[Any]:
    """The rows that a workload's note names, given the benchmark's usual ones."""
    if work.note == _REAL:
        return np.resize(real_logits(), work.shape)
    return np.ones_like(normal) if work.note == _EQUAL else normal / 1000 if work.note == _FLAT else normal


def cpu_sampling(threads: int) -> Iterator[Case]:
    def draw(sampler: str, batch: int, rows: str = "", tokens: int = _TOKENS) -> Workload:
        shape = (batch, tokens)
        return Workload("cpu", "f32", shape, operation="sample", threads=threads, sampler=sampler, note=rows)

    def awkward(work: Workload) -> Case:
        """It may take twice the time of top-p on the usual rows."""
        return Case(work, {"neighbour": 0.5}, replace(work, sampler=_TOP_P, note=""))

    one_token: dict[str, dict[Metric, float]] = {_PLAIN: {}, _TOP_K: {"pytorch": 5}, _TOP_P: {"numpy": 5}}
    yield from (Case(draw(sampler, 1), targets) for sampler, targets in one_token.items())
    yield from (Case(draw(sampler, _BATCH)) for sampler in one_token)
    yield awkward(draw(_MIXED, _BATCH))
    for rows in (_FLAT, _EQUAL):
        yield from (awkward(draw(sampler, _BATCH, rows)) for sampler in (_TOP_K, _TOP_P))
    if has_real_logits():
        yield from (awkward(draw(sampler, _BATCH, _REAL, VOCABULARY)) for sampler in (_TOP_K, _TOP_P))
    else:
        print(f"cpu-sampling leaves out {_REAL}'s logits, which need transformers", file=sys.stderr)
