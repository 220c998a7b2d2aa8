"""One call to be timed, the targets that it is held to, and what timing it yields."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

SIZES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8}
Device = Literal["cpu", "cuda"]
OPERATIONS = ("softmax", "log_softmax", "logsumexp")


@dataclass(frozen=True)
class View:
    """Where an array lies in a flat buffer, in elements. Without strides it is dense and row-major."""

    strides: tuple[int, ...] | None = None
    offset: int = 0

    def steps(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.strides or tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))

    def span(self, shape: tuple[int, ...]) -> int:
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(shape, self.steps(shape), strict=True))


@dataclass(frozen=True)
class Workload:
    device: Device
    dtype: str
    shape: tuple[int, ...]
    axis: int = -1
    operation: str = "softmax"
    threads: int = 0  # on the CPU
    widen: bool = False  # 16-bit input, f32 output
    in_place: bool = False
    mask: Literal["", "causal", "bias", "where"] = ""  # scaled softmax of [batch, heads, queries, keys]
    softcap: float | None = None  # beside a mask
    gradient: bool = False
    sampler: str = ""  # for the operation "sample", the name of its settings
    segments: Literal["", "skewed", "extreme"] = ""  # of axis 0
    shuffled: bool = False  # their items
    by_index: bool = False  # each call groups them
    x: View = View()
    out: View = View()
    whole_call: bool = False  # the plain Python call, with its allocation, instead of the kernel alone
    between_products: bool = False  # all of attention in PyTorch, of which this is the softmax
    logits: Literal["", "all -inf", "mostly -inf", "subnormal results"] = ""
    instruction_set: str = ""  # holds softly and PyTorch to it
    with_peers: bool = True
    note: str = ""

    @property
    def out_dtype(self) -> str:
        return "f32" if self.widen else self.dtype

    @property
    def out_shape(self) -> tuple[int, ...]:
        dropped = self.axis % len(self.shape) if self.operation == "logsumexp" and not self.gradient else None
        return tuple(n for d, n in enumerate(self.shape) if d != dropped)

    @property
    def is_dense(self) -> bool:
        return self.x == self.out == View()

    @property
    def copy_elements(self) -> int:
        """A copy of this many input elements moves the bytes that softmax must."""
        return math.prod(self.shape) * (SIZES[self.dtype] + SIZES[self.out_dtype]) // (2 * SIZES[self.dtype])

    @property
    def label(self) -> str:
        words = [
            self.mask,
            "softcap" if self.softcap else "",
            self.operation if self.operation != "softmax" else "",
            "gradient" if self.gradient else "",
            f"{self.dtype} to f32" if self.widen else self.dtype,
            str(list(self.shape)),
            f"axis {self.axis}" if self.axis != -1 else "",
            "in place" if self.in_place else "",
            "from Python" if self.whole_call else "",
            "between matrix products" if self.between_products else "",
            self.sampler,
            f"{self.segments} segments" if self.segments else "",
            "shuffled" if self.shuffled else "",
            "by index" if self.by_index else "",
            self.logits,
            self.instruction_set,
            self.note,
            f"({self.threads} thread{'s' * (self.threads > 1)})" if self.threads else "",
        ]
        return " ".join(filter(None, words))


# share:     the speed as a share of a copy's
# copies:    the time as a multiple of a copy's
# lead:      how many times faster than the best peer
# pytorch:   how many times faster than PyTorch
# numpy:     how many times faster than NumPy
# usual:     how many times faster than softly itself on ordinary logits
# neighbour: the share, over that of the case's neighbour
# us:        microseconds on an H200
Metric = Literal["share", "copies", "lead", "pytorch", "numpy", "usual", "neighbour", "us"]
PEER_METRICS: tuple[Metric, ...] = ("pytorch", "numpy", "usual")
UPPER_BOUNDS: tuple[Metric, ...] = ("copies", "us")


@dataclass(frozen=True)
class Case:
    """A workload and its targets. Its neighbour is the plainer workload that it should keep up with."""

    workload: Workload
    targets: dict[Metric, float] = field(default_factory=dict)
    neighbour: Workload | None = None
    h100_us: float | None = None  # where an H100 has a target of its own


@dataclass
class Measurement:
    """Contenders are "softly", "copy", "usual" and the peers. A ratio is a contender's time over softly's."""

    seconds: dict[str, float] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # peers, with the reason
    error: float | None = None  # softly's, as a fraction of its bound
    plan: str = ""
    failure: str = ""

    def accept(self, error: float) -> bool:
        """Records softly's error, and says whether its result may be timed."""
        if error > 1:
            self.failure = f"wrong result: the error is {error:.3g} times the bound"
        else:
            self.error = error
        return not self.failure


# The results as they are written to JSON.
Record = dict[str, Any]
