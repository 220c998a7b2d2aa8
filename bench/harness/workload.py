"""One call to be timed, the targets that it is held to, its suite, and what timing it yields."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

SIZES = {"f16": 2, "bf16": 2, "f32": 4, "f64": 8}
Device = Literal["cpu", "cuda"]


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
    """A family's subclass adds its own settings, and puts them in words."""

    # The module whose `prepare` makes its `Task`. It is named, so that only the measuring process imports it.
    task: ClassVar[str]
    # Whether each contender's peak of the GPU's memory is measured too. It needs `whole_call`.
    has_peak_memory: ClassVar[bool] = False

    device: Device
    dtype: str
    shape: tuple[int, ...]
    axis: int = -1
    operation: str = ""
    threads: int = 0  # on the CPU
    widen: bool = False  # 16-bit input, f32 output
    in_place: bool = False
    gradient: bool = False
    x: View = View()
    out: View = View()
    whole_call: bool = False  # the plain Python call, with its allocation, instead of the kernel alone
    instruction_set: str = ""  # holds softly and PyTorch to it
    with_peers: bool = True
    note: str = ""

    @property
    def name(self) -> str:
        """What its label starts with."""
        return self.operation

    @property
    def details(self) -> Sequence[str]:
        """The family's settings, for its label."""
        return ()

    @property
    def is_beside_a_copy(self) -> bool:
        return not self.whole_call

    @property
    def out_dtype(self) -> str:
        return "f32" if self.widen else self.dtype

    @property
    def out_shape(self) -> tuple[int, ...]:
        return self.shape

    @property
    def is_dense(self) -> bool:
        return self.x == self.out == View()

    @property
    def copy_elements(self) -> int:
        """A copy of this many input elements moves the bytes of x and of a result of its shape."""
        return math.prod(self.shape) * (SIZES[self.dtype] + SIZES[self.out_dtype]) // (2 * SIZES[self.dtype])

    @property
    def label(self) -> str:
        words = [
            self.name,
            "gradient" if self.gradient else "",
            f"{self.dtype} to f32" if self.widen else self.dtype,
            str(list(self.shape)),
            f"axis {self.axis}" if self.axis != -1 else "",
            "in place" if self.in_place else "",
            "from Python" if self.whole_call else "",
            *self.details,
            self.instruction_set,
            self.note,
            f"({self.threads} thread{'s' * (self.threads > 1)})" if self.threads else "",
        ]
        return " ".join(filter(None, words))


# share:     the speed as a share of a copy's
# copies:    the time as a multiple of a copy's
# lead:      how many times faster than the best peer
# pytorch:   how many times faster than PyTorch
# cost:      the time as a multiple of PyTorch's
# numpy:     how many times faster than NumPy
# pyg:       how many times faster than PyTorch Geometric, uncompiled
# usual:     how many times faster than softly itself on ordinary logits, or from PyTorch
# neighbour: the share, over that of the case's neighbour
# products:  the time as a multiple of that of the bare matrix products
# us:        microseconds on an H200
# gib:       the peak of the GPU's memory, beyond the inputs
Metric = Literal[
    "share",
    "copies",
    "lead",
    "pytorch",
    "cost",
    "numpy",
    "pyg",
    "usual",
    "neighbour",
    "products",
    "us",
    "gib",
]
PEER_METRICS: tuple[Metric, ...] = ("pytorch", "numpy", "pyg", "usual")
UPPER_BOUNDS: tuple[Metric, ...] = ("copies", "cost", "products", "us", "gib")
# What is timed beside softly, but is no alternative to it.
YARDSTICKS = ("copy", "usual", "products")
# The target of a CUDA case that states none. It allows for the noise between contenders that are level.
LEAST_LEAD = 0.95


@dataclass(frozen=True)
class Case:
    """A workload and its targets. Its neighbour is the plainer workload that it should keep up with."""

    workload: Workload
    targets: dict[Metric, float] = field(default_factory=dict)
    neighbour: Workload | None = None
    h100_us: float | None = None  # where an H100 has a target of its own

    def __post_init__(self) -> None:
        if self.workload.device == "cuda" and not self.targets:
            self.targets["lead"] = LEAST_LEAD


@dataclass
class Measurement:
    """Contenders are "softly", the YARDSTICKS and the peers. A ratio is a contender's time over softly's."""

    seconds: dict[str, float] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # peers, with the reason
    error: float | None = None  # softly's, as a fraction of its bound
    plan: str = ""
    failure: str = ""


# The results as they are written to JSON.
Record = dict[str, Any]
# From a suite's records and the name of the GPU to the paragraphs of its report.
Layout = Callable[[Sequence[Record], str], Iterable[str]]


class Suite(NamedTuple):
    """Families that give a suite the same name share it."""

    name: str
    device: Device
    cases: Callable[..., Iterable[Case]]  # on the CPU, it takes a count of threads
    layout: Layout | None = None  # by default, a line for each case
