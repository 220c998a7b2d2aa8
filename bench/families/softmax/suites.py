"""The suites of softmax, with their cases and speed targets."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.families.softmax import tables
from bench.families.softmax.workload import ROW_LENGTHS, Softmax
from bench.harness.workload import SIZES, Case, Suite, View

CUDA_ELEMENTS = 1 << 27
CPU_BYTES = {"512 KiB": 512 << 10, "128 MiB": 128 << 20}

# The geometric mean of the shares in one line of the rows suite. An H100's slower memory is easier to match.
ROW_MEAN_TARGET = {"H100": 0.96, "": 0.93}


def _cuda_rows(dtype: str, length: int) -> Softmax:
    return Softmax("cuda", dtype, (CUDA_ELEMENTS // length, length))


def rows() -> Iterator[Case]:
    for operation in ("softmax", "log_softmax"):
        for dtype in ("f32", "bf16", "f16"):
            for length in ROW_LENGTHS:
                lead = 0.9 if length % 2 and length < 1000 else 0.95
                work = replace(_cuda_rows(dtype, length), operation=operation)
                yield Case(work, {"share": 0.85, "lead": lead})


def sweep() -> Iterator[Case]:
    """No cliffs: a hundred log-uniform lengths from 2 to 262,144."""
    generator = random.Random(0)
    lengths: set[int] = set()
    while len(lengths) < 100:
        lengths.add(round(2 ** generator.uniform(1, 18)))
    for dtype in ("f32", "bf16"):
        for length in sorted(lengths):
            yield Case(_cuda_rows(dtype, length), {"share": 0.75})


def shapes() -> Iterator[Case]:
    for shape, axis, f32, bf16 in [
        ((16, 21, 512, 512), 1, 0.92, 0.85),
        ((8, 150, 256, 256), 1, 0.90, 0.82),
        ((64, 1024, 1024), 1, 0.88, 0.80),
        ((8192, 8192), 0, 0.72, 0.62),
    ]:
        yield Case(Softmax("cuda", "f32", shape, axis), {"share": f32})
        yield Case(Softmax("cuda", "bf16", shape, axis), {"share": bf16})
    yield Case(Softmax("cuda", "f64", (4_000_000, 10), 0, "log_softmax"), {"share": 0.55})
    yield Case(Softmax("cuda", "f64", (1000, 10), 0, "log_softmax", in_place=True), {"us": 4.5})
    yield Case(Softmax("cuda", "f64", (65536, 1024)), {"share": 0.95})
    yield Case(Softmax("cuda", "f32", (1, 131072)), {"us": 6})
    yield Case(Softmax("cuda", "f32", (64, 131072)), {"share": 0.78})
    yield Case(Softmax("cuda", "f32", (1, 1 << 26)), {"share": 0.60})
    yield Case(Softmax("cuda", "f32", (8, 128), whole_call=True), {"pytorch": 1 / 1.2})


def fused() -> Iterator[Case]:
    """Work that PyTorch does in several passes. Its time counts in copies of the input."""
    yield Case(Softmax("cuda", "bf16", (4096, 128256), operation="logsumexp"), {"copies": 0.62})
    causal = Softmax("cuda", "bf16", (4, 16, 2048, 2048), mask="causal")
    yield Case(causal, {"copies": 1.0})
    yield Case(replace(causal, mask="bias"), {"copies": 1.3})
    yield Case(replace(causal, mask="where"), {"copies": 1.3})
    yield Case(replace(causal, softcap=50))
    for keys in (64, 128, 256, 512):
        for mask in ("causal", "bias"):
            yield Case(replace(causal, shape=(CUDA_ELEMENTS // 16 // keys**2, 16, keys, keys), mask=mask))
    yield Case(replace(causal, gradient=True))
    for dtype in ("f32", "bf16"):
        for length in ROW_LENGTHS[:-1]:
            work = replace(_cuda_rows(dtype, length), gradient=True)
            yield Case(work, {"copies": 1.8} if length >= 1024 else {})
        for shape in ((16, 21, 512, 512), (64, 1024, 1024)):
            yield Case(Softmax("cuda", dtype, shape, 1, gradient=True))
        for operation in ("log_softmax", "logsumexp"):
            for length in (1024, 50257):
                yield Case(replace(_cuda_rows(dtype, length), operation=operation, gradient=True))


def models() -> Iterator[Case]:
    """The options and shapes of real models."""

    def biased(*shape: int) -> Softmax:
        return Softmax("cuda", "bf16", shape, mask="bias", mask_shape=(1, *shape[1:]))

    def padded(batch: int, keys: int) -> Softmax:
        return Softmax("cuda", "f16", (batch, 12, keys, keys), mask="where", mask_shape=(batch, 1, 1, keys))

    def causal(*shape: int) -> Softmax:
        return Softmax("cuda", "bf16", shape, mask="causal")

    for work, copies in [
        (biased(32, 12, 512, 512), 1.15),
        (biased(96, 8, 384, 384), 1.15),
        (biased(192, 12, 197, 197), 1.4),
        (biased(8192, 4, 49, 49), 1.5),
        (padded(512, 128), 1.15),
        (padded(384, 150), 1.35),
        (padded(32, 512), 1.1),
        (causal(1024, 16, 77, 77), 1.35),
        (causal(8, 12, 1024, 1024), 0.95),
        (replace(causal(2, 16, 2048, 2048), softcap=50), 1.3),
        (replace(causal(2, 16, 2048, 2048), sink=True), 0.95),
        (Softmax("cuda", "f32", (8, 21, 512, 512), 1, mask="where", mask_shape=(8, 21, 1, 1)), 1.25),
        (Softmax("cuda", "bf16", (64, 1024, 1023), 1), 1.8),
    ]:
        yield Case(work, {"copies": copies})
    yield Case(replace(biased(32, 12, 512, 512), whole_call=True, autograd="training step"), {"cost": 0.9})


def eager() -> Iterator[Case]:
    """Calls so small that their time is the host's, which a graph's replay hides."""
    small = Softmax("cuda", "f32", (64, 1000), whole_call=True)
    yield Case(small, {"cost": 1.1})
    yield Case(replace(small, autograd="recorded"), {"cost": 2.2})
    yield Case(replace(small, autograd="forward and backward"), {"cost": 1.5})


def views() -> Iterator[Case]:
    """Awkward layouts and types, each beside its plain neighbour."""

    def plain(dtype: str, *shape: int, axis: int = -1) -> Softmax:
        return Softmax("cuda", dtype, shape, axis)

    def beside(work: Softmax, neighbour: Softmax, least: float | None = None) -> Case:
        return Case(work, {"neighbour": least} if least else {}, replace(neighbour, with_peers=False))

    for dtype in ("f32", "bf16"):
        kilobyte = 1024 // SIZES[dtype]
        for shape, x, out, note in [
            ((2048, 50257), View((50304, 1)), View(), "sliced from 50304"),
            ((2048, 50257), View((4 * 50257, 1), 3 * 50257), View(), "last of 4 positions"),
            ((1 << 18, kilobyte), View((kilobyte + 24, 1)), View(), f"sliced from {kilobyte + 24}"),
            ((256, 512, 1024), View((1024, 1 << 18, 1)), View((1024, 1 << 18, 1)), "permuted"),
            ((256, 512, 1024), View((1024, 1 << 18, 1)), View(), "permuted to dense"),
            ((32768, 4096), View(offset=1), View(), "x off by 1"),
            ((1 << 18, kilobyte), View(), View(offset=3), "out off by 3"),
        ]:
            dense = plain(dtype, *shape)
            yield beside(replace(dense, x=x, out=out, note=note), dense, 0.9)
        for odd, aligned, axis in [
            ((8, 19, 513, 513), (8, 19, 512, 512), 1),
            ((64, 1024, 1023), (64, 1024, 1024), 1),
        ]:
            yield beside(plain(dtype, *odd, axis=axis), plain(dtype, *aligned, axis=axis), 0.8)
    for length in (32, 197, 4096, 50257):
        shape = (CUDA_ELEMENTS // 2 // length, length)
        yield beside(plain("f64", *shape), plain("f32", *shape))
        yield beside(replace(plain("bf16", *shape), widen=True), plain("bf16", *shape))
    yield beside(plain("bf16", 1, (1 << 31) + 1025), plain("bf16", 1, 1 << 28))


def _cpu_rows(dtype: str, length: int, size: str, threads: int, operation: str = "softmax") -> Softmax:
    shape = (max(1, CPU_BYTES[size] // SIZES[dtype] // length), length)
    return Softmax("cpu", dtype, shape, operation=operation, threads=threads, note=size)


def cpu_rows(threads: int) -> Iterator[Case]:
    for size in CPU_BYTES:
        for length in ROW_LENGTHS:
            in_cache = size == "512 KiB"
            lead = (
                (2.0 if in_cache else 1.7) if length <= 32 else 1.35 if in_cache and length <= 32768 else 1.2
            )
            yield Case(_cpu_rows("f32", length, size, threads), {"lead": lead, "pytorch": 1})


def cpu_shapes(threads: int) -> Iterator[Case]:
    for size in CPU_BYTES:
        yield Case(_cpu_rows("bf16", 1024, size, threads), {"lead": 2.5})
        yield Case(_cpu_rows("f16", 1024, size, threads), {"lead": 2.5})
        yield Case(_cpu_rows("f64", 1024, size, threads), {"lead": 1.3})
        yield Case(_cpu_rows("f32", 1024, size, threads, "logsumexp"), {"lead": 2.5})
    for table in (4096, 4096), (3000, 5000):
        yield Case(Softmax("cpu", "f32", table, 0, threads=threads), {"lead": 2.5})
    yield Case(Softmax("cpu", "f32", (16, 21, 256, 256), 1, threads=threads), {"lead": 2.5})
    yield Case(Softmax("cpu", "f64", (1000, 10), 0, "log_softmax", threads), {"lead": 1.3})
    yield Case(Softmax("cpu", "f32", (8, 128), threads=threads, whole_call=True), {"pytorch": 1})


def cpu_fused(threads: int) -> Iterator[Case]:
    for size, shape in zip(CPU_BYTES, [(2, 4, 128, 128), (2, 16, 1024, 1024)], strict=True):
        causal = Softmax("cpu", "f32", shape, threads=threads, mask="causal", note=size)
        yield Case(causal, {"pytorch": 2})
        yield Case(replace(causal, mask="bias"), {"pytorch": 2})
        yield Case(replace(causal, mask="where"), {"pytorch": 2})
        yield Case(replace(causal, gradient=True), {"pytorch": 2})
        for dtype in "f32", "bf16":
            yield Case(replace(_cpu_rows(dtype, 1024, size, threads), gradient=True), {"pytorch": 1.1})
    for extents in (8192, 32), (64, 2, 2048), (4, 21, 64, 64), (16, 21, 256, 256):
        yield Case(Softmax("cpu", "f32", extents, 1, threads=threads, gradient=True), {"pytorch": 1.1})


def cpu_conditions(threads: int) -> Iterator[Case]:
    """What a loop of calls on ordinary logits and the same buffers does not show."""
    rows = _cpu_rows("f32", 1024, "128 MiB", threads)
    for shape in (1024, 1024), rows.shape:
        yield Case(Softmax("cpu", "f32", shape, threads=threads, whole_call=True), {"lead": 1.2})
    for heads in (12, 128, 128), (12, 512, 512):
        yield Case(Softmax("cpu", "f32", heads, threads=threads, between_products=True), {"pytorch": 1})
    for dtype in SIZES:
        plain = replace(_cpu_rows(dtype, 1024, "512 KiB", threads), note="")
        yield Case(replace(plain, logits="all -inf"), {"usual": 1 / 1.5})
        yield Case(replace(plain, logits="mostly -inf"), {"usual": 1 / 1.5})
        yield Case(replace(plain, logits="subnormal results"), {"usual": 1 / 1.5})
    for small, large, axis in [
        (rows.shape, (327680, 1024), -1),
        ((1, 1 << 25), (1, 10 << 25), -1),
        ((16, 21, 256, 256), (160, 21, 256, 256), 1),
    ]:
        work = Softmax("cpu", "f32", small, axis, threads=threads, with_peers=False)
        yield Case(replace(work, shape=large, note="ten times the size"), {"neighbour": 0.8}, work)


def cpu_avx2(threads: int) -> Iterator[Case]:
    """Beside PyTorch held to AVX2, which is what most laptops have. Other processors have no such cases."""
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        return
    for dtype, size in ("f32", "512 KiB"), ("f32", "128 MiB"), ("bf16", "512 KiB"):
        for length in ROW_LENGTHS:
            yield Case(
                replace(_cpu_rows(dtype, length, size, threads), instruction_set="avx2"), {"pytorch": 1}
            )


SUITES = [
    Suite("rows", "cuda", rows, partial(tables.cuda_rows, ROW_MEAN_TARGET)),
    Suite("sweep", "cuda", sweep, tables.sweep),
    Suite("shapes", "cuda", shapes),
    Suite("views", "cuda", views),
    Suite("fused", "cuda", fused),
    Suite("models", "cuda", models),
    Suite("eager", "cuda", eager),
    Suite("cpu-rows", "cpu", cpu_rows, partial(tables.grids, ["lead", "pytorch", "share"])),
    Suite("cpu-shapes", "cpu", cpu_shapes),
    Suite("cpu-fused", "cpu", cpu_fused),
    Suite("cpu-conditions", "cpu", cpu_conditions),
    Suite("cpu-avx2", "cpu", cpu_avx2, partial(tables.grids, ["pytorch"])),
]
