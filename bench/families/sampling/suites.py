"""The suites of sampling, with their logits, their settings and their speed targets."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.families.sampling.real_logits import VOCABULARY, has_real_logits, real_logits
from bench.families.sampling.reference import Filter
from bench.harness.workload import Case, Metric, Suite, Workload

MASK, PENALTIES, BIAS, LOGPROBS = "a mask", "penalties on 2048 ids", "300 biased ids", "5 log-probabilities"

_TOKENS = 128256
_BATCH = 32
_TEMPERATURE = 0.8

_PLAIN, _TOP_K, _TOP_P, _MIXED = "temperature only", "top-k 50, top-p 0.9", "top-p 0.9", "mixed settings"
_GREEDY, _COOL, _WIDE = "greedy", "temperature 0.7", "top-p 0.95"
_COOL_TOP_K, _COOL_TOP_P = f"{_COOL}, {_TOP_K}", f"{_COOL}, {_TOP_P}"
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
    _GREEDY: [Filter(0)],
    _COOL: [Filter(0.7)],
    _COOL_TOP_K: [Filter(0.7, top_k=50, top_p=0.9)],
    _COOL_TOP_P: [Filter(0.7, top_p=0.9)],
    _WIDE: [Filter(top_p=0.95)],
}
# For each batch, the targets on an H200 and on an H100.
_CUDA_MICROSECONDS = {
    1: {_PLAIN: (9, 10), _TOP_K: (11, 12), _TOP_P: (21, 23)},
    32: {_PLAIN: (19, 20), _TOP_K: (18, 20), _TOP_P: (48, 51)},
    256: {_PLAIN: (72, 78), _TOP_K: (55, 70), _TOP_P: (190, 200)},
}
_REAL, _FLAT, _EQUAL = "DistilGPT2", "nearly flat", "all equal"


@dataclass(frozen=True)
class Sampling(Workload):
    task = "bench.families.sampling.task"

    operation: str = "sample"
    sampler: str = ""  # the name of its settings
    extra: str = ""  # MASK, PENALTIES, BIAS or LOGPROBS

    @property
    def details(self) -> Sequence[str]:
        return self.sampler, f"with {self.extra}" * bool(self.extra)


@dataclass(frozen=True)
class Verifying(Workload):
    """x is [requests, 2k + 1, tokens]: the target's logits, and then room for the draft's."""

    task = "bench.families.sampling.drafts"

    operation: str = "verify_draft"


def logits_of(work: Sampling, normal: NDArray[Any]) -> NDArray[Any]:
    """The rows that a workload's note names, given the benchmark's usual ones."""
    if work.note == _REAL:
        return _padded(np.resize(real_logits(), (len(normal), VOCABULARY)), normal)
    return np.ones_like(normal) if work.note == _EQUAL else normal / 1000 if work.note == _FLAT else normal


def _padded(real: NDArray[Any], normal: NDArray[Any]) -> NDArray[Any]:
    """Any further tokens are noise below the median. Such rows lie near 0, as 16 bits need."""
    if normal.shape[1] <= VOCABULARY:
        return real[:, : normal.shape[1]]
    return np.hstack([real - np.median(real, 1, keepdims=True), normal[:, VOCABULARY:] / 3 - 2])


def _awkward(mixed: Sampling) -> Iterator[Sampling]:
    """The batch of mixed settings, then others of its size with unusual rows."""
    yield mixed
    for rows in (_FLAT, _EQUAL):
        yield from (replace(mixed, sampler=sampler, note=rows) for sampler in (_TOP_K, _TOP_P))
    if has_real_logits():
        real = replace(mixed, shape=(mixed.shape[0], VOCABULARY), note=_REAL)
        yield from (replace(real, sampler=sampler) for sampler in (_TOP_K, _TOP_P))
    else:
        print(f"sampling leaves out {_REAL}'s logits, which need transformers", file=sys.stderr)


def cuda_sampling() -> Iterator[Case]:
    """An awkward batch may take twice the target of top-p."""
    for batch, targets in _CUDA_MICROSECONDS.items():
        work = Sampling("cuda", "f32", (batch, _TOKENS), sampler=_MIXED)
        for sampler, (h200, h100) in targets.items():
            yield Case(replace(work, sampler=sampler), {"us": h200}, h100_us=h100)
        h200, h100 = targets[_TOP_P]
        for awkward in _awkward(work):
            yield Case(awkward, {"us": 2 * h200}, h100_us=2 * h100)


def cuda_serving() -> Iterator[Case]:
    """Whole requests. In a small batch an extra may take 1.4 times as long as none."""
    large = Sampling("cuda", "f32", (256, _TOKENS), sampler=_COOL_TOP_K)
    rows = [
        (replace(large, sampler=_GREEDY), (38, 24, 42)),
        (replace(large, sampler=_COOL), (52, 48, 95)),
        (large, (46, 32, 48)),
        (replace(large, extra=MASK), (50, 36, 60)),
        (replace(large, extra=PENALTIES), (58, 42, 66)),
        (replace(large, extra=BIAS), (58, 42, 66)),
        (replace(large, extra=LOGPROBS), (85, 60, 105)),
        *[(replace(large, sampler=_COOL_TOP_P, note=_REAL), (65, 60, 90))] * has_real_logits(),
    ]
    for column, (dtype, tokens) in enumerate([("f32", _TOKENS), ("bf16", _TOKENS), ("bf16", 262144)]):
        for work, targets in rows:
            yield Case(replace(work, dtype=dtype, shape=(256, tokens)), {"us": targets[column]})
    if has_real_logits():
        yield Case(replace(large, sampler=_WIDE, note=_REAL))
    for batch, microseconds in ((1, 25), (32, 90)):
        plain = replace(large, shape=(batch, _TOKENS))
        for extra in (MASK, PENALTIES, BIAS, LOGPROBS):
            yield Case(replace(plain, extra=extra), {"neighbour": 1 / 1.4}, plain)
        yield Case(Verifying("cuda", "f32", (batch, 9, _TOKENS)), {"us": microseconds})


def cpu_sampling(threads: int) -> Iterator[Case]:
    """An awkward batch may take twice the time of top-p on the usual rows."""

    def draw(sampler: str, batch: int) -> Sampling:
        return Sampling("cpu", "f32", (batch, _TOKENS), threads=threads, sampler=sampler)

    one_token: dict[str, dict[Metric, float]] = {_PLAIN: {}, _TOP_K: {"pytorch": 5}, _TOP_P: {"numpy": 5}}
    yield from (Case(draw(sampler, 1), targets) for sampler, targets in one_token.items())
    yield from (Case(draw(sampler, _BATCH)) for sampler in one_token)
    for work in _awkward(draw(_MIXED, _BATCH)):
        yield Case(work, {"neighbour": 0.5}, replace(work, sampler=_TOP_P, note=""))


SUITES = [
    Suite("sampling", "cuda", cuda_sampling),
    Suite("serving", "cuda", cuda_serving),
    Suite("cpu-sampling", "cpu", cpu_sampling),
]
