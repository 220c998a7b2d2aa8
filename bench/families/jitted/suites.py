"""The suite of calls from JAX, with its cases and speed targets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.harness.workload import LEAST_LEAD, Case, Suite, Workload


@dataclass(frozen=True)
class Jitted(Workload):
    """One program makes `calls` such calls, each on its own logits, so that starting it costs little."""

    task = "bench.families.jitted.task"

    whole_call: bool = True
    calls: int = 16

    @property
    def details(self) -> Sequence[str]:
        return (f"under jit, {self.calls} times",)


def jitted() -> Iterator[Case]:
    for operation, dtype, shape, gradient, calls in [
        ("softmax", "f32", (32768, 1024), False, 32),
        ("softmax", "bf16", (1024, 50257), False, 32),
        ("attention", "bf16", (4, 16, 2048, 2048), False, 16),
        ("attention", "bf16", (4, 16, 2048, 2048), True, 8),
        ("cross_entropy", "bf16", (4096, 128256), True, 4),
        ("kl_divergence", "bf16", (2048, 128256), True, 4),
        ("segment_softmax", "f32", (1 << 22, 8), False, 16),
        ("sample", "f32", (256, 128256), False, 64),
    ]:
        work = Jitted("cuda", dtype, shape, operation=operation, gradient=gradient, calls=calls)
        yield Case(work, {"usual": 1 / 1.05, "lead": LEAST_LEAD})


SUITES = [Suite("jax", "cuda", jitted)]
