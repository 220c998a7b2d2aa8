"""Logits as the formula that would give them, and the operations that only change that formula."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import softly


class Product(NamedTuple):
    """With x = hidden @ head.T + bias, the logits are x * scale, or with a gain, gain * tanh(x * scale).

    Each operation gives the new product, or None if no such formula has its result.
    """

    hidden: Any
    head: Any
    bias: Any
    autocast: Any  # the type that autocast gave the head, or None
    scale: float = 1.0
    gain: float | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.hidden.shape[:-1], self.head.shape[0])

    def mul(self, factor: Any) -> "Product | None":
        if not isinstance(factor, int | float) or not 0 < factor < math.inf:
            return None
        return (
            self._replace(scale=self.scale * factor)
            if self.gain is None
            else self._replace(gain=self.gain * factor)
        )

    def div(self, divisor: Any) -> "Product | None":
        return self.mul(1 / divisor) if isinstance(divisor, int | float) and divisor else None

    def tanh(self) -> "Product | None":
        return self._replace(gain=1.0) if self.gain is None else None

    def add(self, bias: Any) -> "Product | None":
        is_plain = type(bias) in (torch.Tensor, torch.nn.Parameter) and bias.is_floating_point()
        if not is_plain or self.gain is not None or bias.dim() > self.hidden.dim():
            return None
        if bias.shape[-1:] != self.head.shape[:1] or bias.numel() != len(self.head):
            return None
        bias = (bias.reshape(-1) / self.scale).to(self.head)
        return self._replace(bias=bias if self.bias is None else self.bias + bias)

    def reshaped(self, shape: Any) -> "Product | None":
        if tuple(shape[-1:]) != self.shape[-1:]:
            return None
        return self._replace(hidden=self.hidden.reshape(*shape[:-1], self.hidden.shape[-1]))

    def indexed(self, index: Any) -> "Product | None":
        """Any index of the rows serves, and a range of the classes."""
        items = list(index) if isinstance(index, tuple) else [index]
        if not all(
            item is ... or isinstance(item, int | slice) or type(item) is torch.Tensor for item in items
        ):
            return None
        axes = sum(
            item.dim() if torch.is_tensor(item) and item.dtype == torch.bool else item is not ...
            for item in items
        )
        reaches_classes = (
            items and items[-1] is not ... and (axes == len(self.shape) or any(i is ... for i in items))
        )
        classes = items.pop() if reaches_classes else slice(None)
        if not isinstance(classes, slice):
            return None
        hidden = self.hidden[(*items, slice(None)) if reaches_classes else tuple(items)]
        if range(len(self.head))[classes] == range(len(self.head)):
            return self._replace(hidden=hidden)
        return self._replace(
            hidden=hidden, head=self.head[classes], bias=None if self.bias is None else self.bias[classes]
        )

    def cross_entropy(self, target: Any, weight: Any, **options: Any) -> Any:
        device = self.hidden.device
        options |= {"scale": self.scale * (self.gain or 1), "softcap": self.gain}
        options["weight"] = None if weight is None else weight.to(device)
        with torch.autocast(device.type, self.autocast, enabled=self.autocast is not None):
            return softly.linear_cross_entropy(
                self.hidden, self.head, target.to(device), self.bias, **options
            )


# By the names of PyTorch's functions and methods.
OPERATIONS: dict[str, Callable[..., Product | None]] = {
    "mul": Product.mul,
    "div": Product.div,
    "tanh": Product.tanh,
    "add": Product.add,
    "__getitem__": Product.indexed,
}
