"""The suites of the divergences, with their cases and speed targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench.harness.workload import Case, Suite, Workload


@dataclass(frozen=True)
class Divergence(Workload):
    """x is the teacher's logits. A gradient is the student's."""

    task = "bench.families.divergences.task"

    operation: str = "kl_divergence"  # or js_divergence
    is_reverse: bool = False  # the student is p
    in_one_call: bool = False  # as C gives a value with its gradient
    distance: float = 2.0  # the spread of the student's logits around the teacher's

    @property
    def details(self) -> Sequence[str]:
        return "reverse" * self.is_reverse, "in one call" * self.in_one_call, f"{self.distance:g} apart"


def cuda_divergences() -> Iterator[Case]:
    kl = Divergence("cuda", "bf16", (4096, 128256))
    js = replace(kl, operation="js_divergence")
    for work, alone, with_gradient, in_one_call in [
        (kl, 1.25, 2.9, 1.9),
        (replace(kl, distance=0.1), 1.25, 2.9, 1.9),
        (js, 2.0, 4.2, 3.0),
    ]:
        yield Case(work, {"copies": alone})
        yield Case(replace(work, gradient=True), {"copies": with_gradient})
        yield Case(replace(work, gradient=True, in_one_call=True), {"copies": in_one_call})
    yield Case(replace(kl, gradient=True, is_reverse=True), {"copies": 2.9})
    for dtype, shape, axis in [
        ("bf16", (4096, 50257), -1),
        ("f32", (1024, 151936), -1),
        ("f32", (65536, 1000), -1),
        ("bf16", (1 << 18, 365), -1),
        ("bf16", (1 << 17, 700), -1),
        ("f32", (1 << 19, 100), -1),
        ("f32", (1 << 22, 10), -1),
        ("bf16", (8, 19, 512, 1024), 1),
        ("bf16", (4, 150, 512, 512), 1),
    ]:
        for work in (kl, js):
            yield Case(replace(work, dtype=dtype, shape=shape, axis=axis, gradient=True))


def cpu_divergences(threads: int) -> Iterator[Case]:
    for dtype, shape, axis in [
        ("f32", (64, 128256), -1),
        ("bf16", (64, 128256), -1),
        ("f32", (1024, 1000), -1),
        ("f32", (65536, 10), -1),
        ("f32", (4, 21, 128, 128), 1),
    ]:
        for operation in ("kl_divergence", "js_divergence"):
            yield Case(
                Divergence("cpu", dtype, shape, axis, operation, threads, gradient=True), {"pytorch": 3}
            )


SUITES = [Suite("divergences", "cuda", cuda_divergences), Suite("cpu-divergences", "cpu", cpu_divergences)]
