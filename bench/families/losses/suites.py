"""The suites of the losses, with their cases and speed targets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bench.harness.workload import SIZES, Case, Suite, Workload

_ID_BYTES = 8


@dataclass(frozen=True)
class Loss(Workload):
    task = "bench.families.losses.task"

    operation: str = "cross_entropy"  # or token_stats
    item: bool = False  # the caller waits for the loss, and takes it as a Python number
    label_smoothing: float = 0.0
    softcap: float | None = None
    z_loss: float = 0.0

    @property
    def options(self) -> dict[str, Any]:
        """Those of cross_entropy that are set."""
        named = {"label_smoothing": self.label_smoothing, "softcap": self.softcap, "z_loss": self.z_loss}
        return {name: value for name, value in named.items() if value}

    @property
    def details(self) -> Sequence[str]:
        return [*(f"{name} {value:g}" for name, value in self.options.items()), "with item()" * self.item]

    @property
    def least_bytes(self) -> float:
        """What it must read and write. A gradient that waits for `backward` reads logits and ids again."""
        readings = 2 if self.gradient and not self.in_place else 1
        elements = math.prod(self.shape)
        ids = readings * _ID_BYTES * elements / self.shape[self.axis]
        return (readings + self.gradient) * elements * SIZES[self.dtype] + ids


def cuda_losses() -> Iterator[Case]:
    for dtype, shape, axis in [
        ("bf16", (4096, 128256), -1),
        ("bf16", (4096, 50257), -1),
        ("f32", (2048, 128256), -1),
        ("f32", (131072, 1000), -1),
        ("f32", (1 << 23, 10), -1),
        ("f32", (16, 21, 512, 512), 1),
    ]:
        loss = Loss("cuda", dtype, shape, axis, gradient=True)
        works = [(loss, 1.75), (replace(loss, in_place=True), 1.2)]
        if axis == -1:
            works.insert(0, (replace(loss, operation="token_stats", gradient=False), 0.7))
        yield from (Case(work, {"copies": most} if shape == (4096, 128256) else {}) for work, most in works)


def models() -> Iterator[Case]:
    """The classes and options of real models."""
    for work, copies in [
        (Loss("cuda", "bf16", (131072, 1000), label_smoothing=0.1), 2.0),
        (Loss("cuda", "f32", (65536, 1000)), 1.9),
        (Loss("cuda", "f32", (4194304, 10)), 2.5),
        (Loss("cuda", "bf16", (8, 19, 512, 1024), 1), 2.3),
        (Loss("cuda", "bf16", (4, 150, 512, 512), 1), 2.1),
        (Loss("cuda", "bf16", (2048, 256000), softcap=30), 2.5),
    ]:
        yield Case(replace(work, gradient=True), {"copies": copies})


def eager() -> Iterator[Case]:
    yield Case(Loss("cuda", "f32", (64, 1000), gradient=True, whole_call=True), {"cost": 1.1})
    yield Case(Loss("cuda", "f32", (4096, 1000), whole_call=True, item=True), {"cost": 1.1})


def cpu_losses(threads: int) -> Iterator[Case]:
    """Each is the whole Python call."""

    def loss(dtype: str, *shape: int, axis: int = -1) -> Loss:
        return Loss("cpu", dtype, shape, axis, threads=threads)

    vocabularies = [loss("f32", 256, 128256), loss("bf16", 256, 128256)]
    works = [replace(work, operation="token_stats") for work in vocabularies]
    for work in vocabularies:
        works += [work, replace(work, gradient=True), replace(work, gradient=True, in_place=True)]
    yield from (Case(work, {"pytorch": 2}) for work in works)
    for work in [
        loss("f32", 65536, 10),
        loss("f32", 16384, 32),
        loss("f32", 4096, 100),
        loss("f32", 1024, 365),
        loss("f32", 128, 1000),
        loss("f32", 8, 10, 128, 128, axis=1),
        loss("f32", 4, 21, 64, 64, axis=1),
        loss("f32", 4, 21, 256, 256, axis=1),
        loss("f32", 2, 150, 64, 64, axis=1),
    ]:
        yield Case(work, {"pytorch": 1.6})
        yield Case(replace(work, gradient=True), {"pytorch": 1.6})
    yield Case(replace(loss("f32", 16, 2, 128, 128, axis=1), gradient=True), {"pytorch": 1})


SUITES = [
    Suite("losses", "cuda", cuda_losses),
    Suite("models", "cuda", models),
    Suite("eager", "cuda", eager),
    Suite("cpu-losses", "cpu", cpu_losses),
]
