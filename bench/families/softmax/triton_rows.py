"""The usual Triton softmax, one program a row, as a peer."""

import math
from typing import Any

import triton
import triton.language as tl

from bench.families.softmax.workload import OPERATIONS
from bench.harness.contest import Contender
from bench.harness.workload import Workload

# A longer row does not fit in a block's registers, and is read twice, a tile at a time.
_LONGEST_HELD = 32768
_TILE = 8192


@triton.jit  # type: ignore[untyped-decorator]
def _load(row: tl.tensor, columns: tl.tensor, length: tl.constexpr, work_type: tl.constexpr) -> tl.tensor:
    return tl.load(row + columns, mask=columns < length, other=-float("inf")).to(work_type)


@triton.jit  # type: ignore[untyped-decorator]
def _store(
    row: tl.tensor,
    columns: tl.tensor,
    length: tl.constexpr,
    below: tl.tensor,
    total: tl.tensor,
    log: tl.constexpr,
) -> None:
    if log:
        tl.store(row + columns, below - tl.log(total), mask=columns < length)
    else:
        tl.store(row + columns, tl.exp(below) * (1 / total), mask=columns < length)


@triton.jit  # type: ignore[untyped-decorator]
def _kernel(
    x: tl.tensor,
    out: tl.tensor,
    length: tl.constexpr,
    operation: tl.constexpr,
    work_type: tl.constexpr,
    tile: tl.constexpr,
    held: tl.constexpr,
) -> None:
    """`operation` indexes OPERATIONS."""
    row = tl.program_id(0).to(tl.int64)
    x += row * length
    columns = tl.arange(0, tile)
    values = _load(x, columns, length, work_type)
    top = tl.max(values, 0)
    total = tl.sum(tl.exp(values - top), 0)
    if not held:
        for start in range(tile, length, tile):
            more = _load(x, start + columns, length, work_type)
            higher = tl.maximum(top, tl.max(more, 0))
            total = total * tl.exp(top - higher) + tl.sum(tl.exp(more - higher), 0)
            top = higher

    if operation == 2:
        tl.store(out + row, top + tl.log(total))
    elif held:
        _store(out + row * length, columns, length, values - top, total, operation == 1)
    else:
        for start in range(0, length, tile):
            below = _load(x, start + columns, length, work_type) - top
            _store(out + row * length, start + columns, length, below, total, operation == 1)


def row_per_program(work: Workload) -> Contender:
    length = work.shape[-1]
    held = length <= _LONGEST_HELD
    tile = triton.next_power_of_2(length) if held else _TILE
    launch = _kernel[(math.prod(work.shape[:-1]),)]
    constants = (
        OPERATIONS.index(work.operation),
        tl.float64 if work.dtype == "f64" else tl.float32,
        tile,
        held,
    )

    def run(x: Any, out: Any) -> Any:
        launch(x, out, length, *constants, num_warps=min(max(tile // 512, 1), 32))
        return out

    return run
