"""Describes one call of softmax, log_softmax or logsumexp that the benchmark times."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bench.harness.workload import SIZES, Workload

OPERATIONS = ("softmax", "log_softmax", "logsumexp")
ROW_LENGTHS = (10, 32, 128, 197, 1024, 4096, 16384, 32768, 50257, 131072, 262144)


@dataclass(frozen=True)
class Softmax(Workload):
    task = "bench.families.softmax.task"

    operation: str = "softmax"
    mask: Literal["", "causal", "bias", "where"] = ""  # with a scale too
    # That of a bias or `where`. By default it is [1, 1, queries, keys] or [batch, 1, queries, keys].
    mask_shape: tuple[int, ...] = ()
    softcap: float | None = None  # beside a mask
    sink: bool = False  # beside a mask, one for each head of [batch, heads, queries, keys]
    between_products: bool = False  # all of attention in PyTorch, of which this is the softmax
    # Of a whole call. A training step goes forward, backward to x and its bias, and then waits for the GPU.
    autograd: Literal["", "recorded", "forward and backward", "training step"] = ""
    logits: Literal["", "all -inf", "mostly -inf", "subnormal results"] = ""

    @property
    def name(self) -> str:
        shape = str(list(self.mask_shape)) if self.mask_shape else ""
        words = self.mask, shape, "softcap" if self.softcap else "", "sink" * self.sink
        return " ".join(filter(None, (*words, self.operation * (self.operation != "softmax"))))

    @property
    def details(self) -> Sequence[str]:
        return "between matrix products" if self.between_products else "", self.autograd, self.logits

    @property
    def is_beside_a_copy(self) -> bool:
        return super().is_beside_a_copy and not self.between_products

    @property
    def full_mask_shape(self) -> tuple[int, ...]:
        return self.mask_shape or (self.shape[0] if self.mask == "where" else 1, 1, *self.shape[-2:])

    @property
    def least_bytes(self) -> float:
        """What softmax, log_softmax or a gradient of those must read and write."""
        size = SIZES[self.dtype]
        arrays_read: float = 2 + bool(self.softcap) if self.gradient else 1
        if self.mask == "causal":
            arrays_read *= 1 - (self.shape[-2] - 1) / (2 * self.shape[-1])
        mask_size = {"where": 1, "bias": size}.get(self.mask, 0)
        each = arrays_read * size + SIZES[self.out_dtype]
        return math.prod(self.shape) * each + math.prod(self.full_mask_shape) * mask_size

    @property
    def out_shape(self) -> tuple[int, ...]:
        dropped = self.axis % len(self.shape) if self.operation == "logsumexp" and not self.gradient else None
        return tuple(n for d, n in enumerate(self.shape) if d != dropped)
