"""A seeded sweep of softmax, its gradient and the loss on CUDA, over shapes, axes, types and options."""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from bench.families.losses.suites import Loss
from bench.families.softmax.workload import Softmax
from bench.harness.workload import LEAST_LEAD, SIZES, Case, Metric, Suite, Workload

_CASES = 200
# Those of x. Rounding a shape up adds a quarter at most.
_LEAST_BYTES, _MOST_BYTES = 32 << 20, 208 << 20
_MOST_OVER_THE_LIMIT = 2
_LONG_AXIS = 512
_PACK_BYTES = 16


def _extent(random: Random, least: int, most: int) -> int:
    """Evenly spread in its logarithm. Half are round, such as 768 or 1024, as in most models."""
    extent = round(least * math.pow(most / least, random.random()))
    dropped = max(extent.bit_length() - 2, 0) * (random.random() < 0.5)
    return extent >> dropped << dropped


def _elements(random: Random, dtype: str) -> int:
    return math.ceil(_LEAST_BYTES * math.pow(_MOST_BYTES / _LEAST_BYTES, random.random()) / SIZES[dtype])


def _batch_of(elements: int, *each: int) -> tuple[int, ...]:
    return math.ceil(elements / math.prod(each)), *each


def _shape_and_axis(random: Random, elements: int) -> tuple[tuple[int, ...], int]:
    if random.random() < 0.6:
        return _batch_of(elements, _extent(random, 2, 1 << 18)), -1
    length = _extent(random, 2, 8192)
    if random.random() < 0.25:  # the outermost axis, in effect
        return (1, length, 64 * math.ceil(elements / length / 64) + random.choice([0, 0, 1, 8])), 1
    return _batch_of(elements, length, _extent(random, 2, elements // length // 4)), 1


def _softmax(random: Random, gradient: bool) -> Softmax:
    dtype = random.choice([*3 * ["bf16", "f32"], "f16", "f16", "f64"])
    elements = _elements(random, dtype)
    work = Softmax("cuda", dtype, *_shape_and_axis(random, elements), gradient=gradient)
    if random.random() < 0.4:
        return replace(work, operation=random.choice(["softmax", "softmax", "log_softmax"]))
    has_bias = not gradient and random.random() < 0.5  # x's gradient does not read one
    work = replace(work, mask="bias" if has_bias else "where", softcap=random.choice([None, None, None, 50]))
    if work.axis == -1 and random.random() < 0.75:  # attention's scores
        heads, keys = random.choice([4, 8, 12, 16]), _extent(random, 16, 8192)
        work = replace(
            work, shape=_batch_of(elements, heads, min(keys, elements // (4 * heads * keys)), keys)
        )
        if random.random() < 0.5:
            return replace(work, mask="causal", sink=not gradient and random.random() < 0.3)
    axis = work.axis % len(work.shape)
    mask_shape = tuple(n if d == axis or random.random() < 0.5 else 1 for d, n in enumerate(work.shape))
    return replace(work, mask_shape=mask_shape)


def _loss(random: Random) -> Loss:
    dtype = random.choice(["bf16", "bf16", "f32", "f32", "f16"])
    gradient = random.random() < 0.8
    return Loss(
        "cuda",
        dtype,
        *_shape_and_axis(random, _elements(random, dtype)),
        gradient=gradient,
        in_place=gradient and random.random() < 0.3,
        label_smoothing=random.choice([0, 0, 0.1]),
        softcap=random.choice([None, None, None, 30]),
        z_loss=random.choice([0, 0, 0, 1e-4]),
    )


def _has_odd_runs_on_a_long_axis(work: Workload) -> bool:
    """A tile holds its whole axis, so these make narrow tiles that share their sectors."""
    is_odd = work.axis != -1 and work.shape[-1] * SIZES[work.dtype] % _PACK_BYTES != 0
    return is_odd and work.shape[work.axis] >= _LONG_AXIS


def random_cases() -> Iterator[Case]:
    """The three kinds take turns, so that any prefix is a fair sample."""
    for number in range(_CASES):
        random, kind = Random(number), number % 3
        work = _loss(random) if kind == 2 else _softmax(random, gradient=kind == 1)
        targets: dict[Metric, float] = {"lead": LEAST_LEAD}
        if not _has_odd_runs_on_a_long_axis(work):
            limit = work.least_bytes / (2 * work.copy_elements * SIZES[work.dtype])
            targets["copies"] = _MOST_OVER_THE_LIMIT * limit
        yield Case(replace(work, note=f"#{number:03}"), targets)


SUITES = [Suite("random", "cuda", random_cases)]
