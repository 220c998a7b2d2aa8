"""One model's arguments in a call. A loss has one side, and a divergence two, whose names have prefixes."""

from collections.abc import Sequence
from typing import Any

from softly._ops.op import Call

OPERANDS = ("hidden", "head", "head_bias")
# The flags that say which of those need a gradient.
WANTED = ("of_hidden", "of_head", "of_bias")
SUMS = ("hidden_sums", "head_sums", "bias_sums")
# What forward leaves for backward, after the rows' state. Each is a matrix, or is absent.
LEFT = ("logits", *SUMS)


class Side:
    def __init__(self, call: Call, prefix: str) -> None:
        self._call, self.prefix = call, prefix

    def __getitem__(self, name: str) -> Any:
        return self._call.get(self.prefix + name)

    def has_gradient(self) -> bool:
        return any(self[name] for name in WANTED)

    def sums_shapes(self, classes: int) -> list[tuple[int, int] | None]:
        """Those of its SUMS, or None for a gradient that is not wanted."""
        rows, width = self["hidden"].shape[:-1].numel(), self["hidden"].shape[-1]
        shapes = (rows, width), (classes, width), (1, classes)
        return [shape if self[name] else None for name, shape in zip(WANTED, shapes, strict=True)]


def names_of(prefixes: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    return tuple(prefix + name for prefix in prefixes for name in names)
