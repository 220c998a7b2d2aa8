"""A call's arguments other than x, in the flat form that PyTorch's operators take."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

# An operator's argument has one type, so an option that is a tensor or a number takes two.
SCHEMA = (
    "Tensor? bias, Tensor? sink, Tensor? scale, Tensor? bias_scale, Tensor? where, Tensor? lengths, "
    "Tensor? query_start, str operation, int[] axis, bool keepdims, ScalarType? dtype, str? empty, "
    "float? sink_number, float? scale_number, float? bias_scale_number, SymInt? lengths_number, "
    "SymInt? query_start_number, float? softcap, bool causal, SymInt? window"
)
TENSOR_COUNT = 7


class Call(NamedTuple):
    """The fields of SCHEMA. The tensors come first, led by the two that have gradients."""

    bias: Any
    sink: Any
    scale: Any
    bias_scale: Any
    where: Any
    lengths: Any
    query_start: Any
    operation: str
    axis: Any
    keepdims: bool
    dtype: Any
    empty: str | None
    sink_number: Any
    scale_number: Any
    bias_scale_number: Any
    lengths_number: Any
    query_start_number: Any
    softcap: Any
    causal: Any
    window: Any

    def options(self) -> tuple[object, ...]:
        """As the compiled module takes them."""
        return (
            _either(self.scale, self.scale_number),
            self.softcap,
            self.bias,
            _either(self.bias_scale, self.bias_scale_number),
            self.where,
            _either(self.lengths, self.lengths_number),
            self.causal,
            self.window,
            _either(self.query_start, self.query_start_number),
            _either(self.sink, self.sink_number),
        )

    def check_axis(self, rank: int) -> None:
        for axis in self.axis:
            check_axis(axis, "x", rank)

    def row_axes(self, rank: int) -> list[int]:
        """The axes that a row spans, counted from the front."""
        return [axis % rank for axis in self.axis] if rank else []

    def kept_shape(self, shape: Any) -> list[int]:
        """`shape`, with extent 1 on the row's axes."""
        axes = self.row_axes(len(shape))
        return [1 if d in axes else extent for d, extent in enumerate(shape)]


def check_axis(axis: int, name: str, rank: int) -> None:
    limit = max(rank, 1)
    if not -limit <= axis < limit:
        raise ValueError(
            f"axis is {axis}; {name} has {rank} axes, so it must be from {-limit} to {limit - 1}"
        )


def make_call(
    operation: str, axis: Any, keepdims: bool, dtype: Any, empty: str | None, options: tuple[Any, ...]
) -> Call:
    scale, softcap, bias, bias_scale, where, lengths, causal, window, query_start, sink = options
    per_row = (sink, scale, bias_scale, lengths, query_start)
    numbers = [None if isinstance(value, torch.Tensor) else value for value in per_row]
    tensors = [value if isinstance(value, torch.Tensor) else None for value in per_row]
    settings = (operation, axis, keepdims, dtype, empty)
    fields: list[Any] = [
        bias,
        *tensors[:3],
        where,
        *tensors[3:],
        *settings,
        *numbers,
        softcap,
        causal,
        window,
    ]
    return Call(*fields)


def _either(tensor: Any, number: Any) -> Any:
    return number if tensor is None else tensor


def check_devices(owner: str, first: Any, others: Iterable[tuple[str, Any]]) -> None:
    """One meta tensor among real ones leads to an operator's fake too, and must not pass for a result."""
    for name, tensor in others:
        if isinstance(tensor, torch.Tensor) and tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device}; it must be on {owner}'s device, {first.device}")
