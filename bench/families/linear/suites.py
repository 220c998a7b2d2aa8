"""The suites of the losses from hidden states, with their cases, their speed targets and their table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bench.harness.tables import case_by_case, table
from bench.harness.workload import Case, Record, Suite, Workload


@dataclass(frozen=True)
class Linear(Workload):
    """A whole step, with every gradient. x is the hidden states, of shape [rows..., width]."""

    task = "bench.families.linear.task"
    has_peak_memory = True

    operation: str = "linear_cross_entropy"  # or linear_token_stats
    whole_call: bool = True
    classes: int = 0
    frozen: bool = False  # the head needs no gradient
    ignored: float = 0.0  # this share of the targets
    memory: int | None = None
    layers: int = 0  # of a Qwen2 model that makes the hidden states, and that `patch` is given

    @property
    def name(self) -> str:
        return f"a step of Qwen2 with {self.layers} layers" if self.layers else self.operation

    @property
    def details(self) -> Sequence[str]:
        return (
            f"to {self.classes} classes",
            "with a frozen head" * self.frozen,
            f"with {self.ignored:.0%} ignored" * bool(self.ignored),
            f"in {self.memory >> 20} MiB" if self.memory else "",
        )


@dataclass(frozen=True)
class Distilling(Linear):
    """x is the student's hidden states, and the gradients are the student's."""

    task = "bench.families.linear.distilling"

    operation: str = "linear_kl_divergence"  # or linear_js_divergence
    teacher_width: int = 0

    @property
    def details(self) -> Sequence[str]:
        return *super().details, f"from a teacher of width {self.teacher_width}"


def cuda_distilling() -> Iterator[Case]:
    """Llama 3's 8B model into its 1B one."""
    kl = Distilling("cuda", "bf16", (8192, 2048), classes=128256, teacher_width=4096)
    yield from (Case(kl), Case(replace(kl, operation="linear_js_divergence")))


def cuda_linear() -> Iterator[Case]:
    """The heads of Llama 3, Gemma 2, Qwen2.5-0.5B and GPT-2."""
    llama = Linear("cuda", "bf16", (8192, 4096), classes=128256)
    qwen = Linear("cuda", "bf16", (16384, 896), classes=151936)
    for work, products in [
        (llama, 1.10),
        (Linear("cuda", "bf16", (8192, 2304), classes=256000), 1.12),
        (qwen, 1.25),
        (Linear("cuda", "bf16", (16384, 768), classes=50257), 1.20),
        (replace(llama, memory=256 << 20), 1.45),
        (replace(llama, operation="linear_token_stats"), 1.5),
        (replace(llama, frozen=True), 0.75),
        (replace(llama, ignored=0.6), 0.55),
        (replace(llama, shape=(4 * 8192, 4096)), 1.10 * 1.03),
    ]:
        yield Case(work, {"products": products})
    yield Case(replace(qwen, shape=(8, 2048, 896), layers=24), {"us": 168_000, "gib": 24.5})


def cpu_linear(threads: int) -> Iterator[Case]:
    small = Linear("cpu", "f32", (512, 256), classes=32000, threads=threads)
    for work in (
        small,
        replace(small, dtype="bf16", shape=(128, 256)),
        replace(small, shape=(6144, 64), classes=50257),
        replace(small, shape=(64, 768), classes=50257),
        replace(small, operation="linear_token_stats"),
    ):
        yield Case(work, {"pytorch": 1})


def every_contender(cases: Sequence[Record], gpu: str) -> Iterator[str]:
    yield from case_by_case(cases, gpu)
    names = list({name: None for record in cases for name in record["seconds"]})

    def cell(record: Record, name: str) -> str:
        seconds, products = record["seconds"].get(name), record["seconds"].get("products")
        if seconds is None:
            return ""
        multiple = f" ({seconds / products:.2f})" if products and name != "products" else ""
        peak = record["peak_bytes"].get(name)
        return f"{seconds * 1e3:.1f}{multiple}" + (f", {peak / 2**30:.1f} GiB" if peak else "")

    rows = [[record["label"], *(cell(record, name) for name in names)] for record in cases]
    yield table([["ms (and times the products'), and peak memory", *names], *rows])


SUITES = [
    Suite("linear", "cuda", cuda_linear, every_contender),
    Suite("distilling", "cuda", cuda_distilling, every_contender),
    Suite("cpu-linear", "cpu", cpu_linear, every_contender),
]
