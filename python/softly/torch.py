"""Drop-in replacements for PyTorch's softmax, log_softmax and logsumexp, and for its two modules."""

from collections.abc import Callable, Sequence

import torch

import softly
import softly._torch_route  # registers the operators, which a saved or exported program needs

__all__ = ["LogSoftmax", "Softmax", "log_softmax", "logsumexp", "softmax"]


def softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """As `torch.softmax`. `dtype` is the type that `input` is cast to first."""
    return _normalise(softly.softmax, input, dim, dtype, out)


def log_softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """As `torch.log_softmax`. `dtype` is the type that `input` is cast to first."""
    return _normalise(softly.log_softmax, input, dim, dtype, out)


def logsumexp(
    input: torch.Tensor, dim: int | Sequence[int], keepdim: bool = False, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """As `torch.logsumexp`. Integers and booleans become the default float type."""
    if not input.is_floating_point() and not input.is_complex():
        input = input.to(torch.get_default_dtype())
    axis = (tuple(dim) or None) if isinstance(dim, Sequence) else dim
    result = softly.logsumexp(input, axis, keepdims=keepdim, out=out)
    return result.contiguous() if out is None else result


class Softmax(torch.nn.Softmax):  # type: ignore[misc]
    """As `torch.nn.Softmax`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return softmax(input, _module_dim(self.dim, input))


class LogSoftmax(torch.nn.LogSoftmax):  # type: ignore[misc]
    """As `torch.nn.LogSoftmax`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return log_softmax(input, _module_dim(self.dim, input))


def _normalise(
    function: Callable[..., torch.Tensor],
    input: torch.Tensor,
    dim: int,
    dtype: torch.dtype | None,
    out: torch.Tensor | None,
) -> torch.Tensor:
    if dim is None:
        raise TypeError("dim is None; it must be an integer")
    # The kernels widen 16 bits as they read, so that cast needs no copy.
    if dtype is not None and not (dtype == torch.float32 and input.dtype in (torch.float16, torch.bfloat16)):
        input = input.to(dtype)
    result = function(input, dim, dtype=dtype, out=out)
    # PyTorch's results are contiguous, and code that calls view() on them relies on it.
    return result.contiguous() if out is None else result


def _module_dim(dim: int | None, input: torch.Tensor) -> int:
    """Without a dim, PyTorch's modules guess one from the rank."""
    if dim is None:
        return 0 if input.dim() in (0, 1, 3) else 1
    return dim
