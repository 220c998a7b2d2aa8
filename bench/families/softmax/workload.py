"""Describes one call of softmax, log_softmax or logsumexp that the benchmark times."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bench.harness.workload import Workload

OPERATIONS = ("softmax", "log_softmax", "logsumexp")
ROW_LENGTHS = (10, 32, 128, 197, 1024, 4096, 16384, 32768, 50257, 131072, 262144)


@dataclass(frozen=True)
class Softmax(Workload):
    task = "bench.families.softmax.task"

    operation: str = "softmax"
    mask: Literal["", "causal", "bias", "where"] = ""  # scaled softmax of [batch, heads, queries, keys]
    softcap: float | None = None  # beside a mask
    between_products: bool = False  # all of attention in PyTorch, of which this is the softmax
    autograd: Literal["", "recorded", "forward and backward"] = ""  # of a whole call on [rows, length]
    logits: Literal["", "all -inf", "mostly -inf", "subnormal results"] = ""

    @property
    def name(self) -> str:
        words = self.mask, "softcap" if self.softcap else "", self.operation * (self.operation != "softmax")
        return " ".join(filter(None, words))

    @property
    def details(self) -> Sequence[str]:
        return "between matrix products" if self.between_products else "", self.autograd, self.logits

    @property
    def is_beside_a_copy(self) -> bool:
        return super().is_beside_a_copy and not self.between_products

    @property
    def out_shape(self) -> tuple[int, ...]:
        dropped = self.axis % len(self.shape) if self.operation == "logsumexp" and not self.gradient else None
        return tuple(n for d, n in enumerate(self.shape) if d != dropped)
