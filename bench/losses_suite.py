"""The cases of the suite cpu-losses. Each is the whole Python call, and should take half PyTorch's time."""

from collections.abc import Iterator
from dataclasses import replace

from bench.workload import Case, Workload


def cpu_losses(threads: int) -> Iterator[Case]:
    def loss(dtype: str, *shape: int, axis: int = -1) -> Workload:
        return Workload("cpu", dtype, shape, axis, "cross_entropy", threads)

    vocabularies = [loss("f32", 256, 128256), loss("bf16", 256, 128256)]
    works = [replace(work, operation="token_stats") for work in vocabularies]
    for work in [
        *vocabularies,
        loss("f32", 128, 1000),
        loss("f32", 65536, 10),
        loss("f32", 4, 21, 256, 256, axis=1),
    ]:
        works += [work, replace(work, gradient=True)]
    works += [replace(work, gradient=True, in_place=True) for work in vocabularies]
    return (Case(work, {"pytorch": 2}) for work in works)
