"""Drop-in replacements for functions and modules of PyTorch, and for PyTorch Geometric's softmax."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

import softly
import softly._torch  # which registers the operators that a saved or exported program needs
from softly._torch.drop_in import NUMPY_NAMES, replaces

__all__ = [
    "CrossEntropyLoss",
    "LogSoftmax",
    "Softmax",
    "cross_entropy",
    "log_softmax",
    "logsumexp",
    "segment_softmax",
    "softmax",
]


@replaces(torch.softmax, NUMPY_NAMES)
def softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """As `torch.softmax`. `dtype` is the type that `input` is cast to first."""
    return _normalise(softly.softmax, input, dim, dtype, out)


@replaces(torch.log_softmax, NUMPY_NAMES)
def log_softmax(
    input: torch.Tensor, dim: int, dtype: torch.dtype | None = None, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """As `torch.log_softmax`. `dtype` is the type that `input` is cast to first."""
    return _normalise(softly.log_softmax, input, dim, dtype, out)


@replaces(torch.logsumexp, NUMPY_NAMES)
def logsumexp(
    input: torch.Tensor, dim: int | Sequence[int], keepdim: bool = False, *, out: torch.Tensor | None = None
) -> torch.Tensor:
    """As `torch.logsumexp`. Integers and booleans become the default float type."""
    if not input.is_floating_point() and not input.is_complex():
        input = input.to(torch.get_default_dtype())
    axis = (tuple(dim) or None) if isinstance(dim, Sequence) else dim
    result = softly.logsumexp(input, axis, keepdims=keepdim, out=out)
    return result.contiguous() if out is None else result


def _stock_cross_entropy(input: torch.Tensor, *arguments: Any, **keywords: Any) -> torch.Tensor:
    loss = torch.nn.functional.cross_entropy(input, *arguments, **keywords)
    return loss.to(torch.promote_types(loss.dtype, torch.float32))


@replaces(_stock_cross_entropy)
def cross_entropy(
    input: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> torch.Tensor:
    """As `torch.nn.functional.cross_entropy`, but 16-bit logits give a float32 loss."""
    if size_average is not None or reduce is not None:
        reduction = torch.nn.CrossEntropyLoss(size_average=size_average, reduce=reduce).reduction
    axis = 1 if input.dim() > 1 else 0
    options: Any = {"weight": weight, "reduction": reduction, "label_smoothing": label_smoothing}
    if not target.is_floating_point():
        target = target.long() if target.dtype == torch.uint8 else target
        target = target.squeeze(0) if input.dim() == 1 else target  # one row has a loss without axes
        return softly.cross_entropy(input, target, axis, ignore_index=ignore_index, **options)
    if ignore_index >= 0:
        raise ValueError(f"ignore_index is {ignore_index}; a target of probabilities ignores no class")
    return _cross_entropy_of_probabilities(input, target, axis, **options)


def _stock_segment_softmax(*arguments: Any, **keywords: Any) -> torch.Tensor:
    import torch_geometric.utils

    return torch_geometric.utils.softmax(*arguments, **keywords)


@replaces(_stock_segment_softmax)
def segment_softmax(
    src: torch.Tensor,
    index: torch.Tensor | None = None,
    ptr: torch.Tensor | None = None,
    num_nodes: int | torch.Tensor | None = None,
    dim: int = 0,
) -> torch.Tensor:
    """As `torch_geometric.utils.softmax`. With an `index`, it waits unless `num_nodes` is an integer."""
    # PyG calls torch.exp, which makes floats of integers, and float32 of 16 bits under CUDA's autocast.
    if not src.is_floating_point() and not src.is_complex():
        src = src.to(torch.get_default_dtype())
    if src.is_cuda and torch.is_autocast_enabled("cuda"):
        src = src.to(torch.promote_types(src.dtype, torch.float32))
    items = src.movedim(dim, 0)
    # PyG's aggregations give ptr more axes when dim is not 0, and its softmax then goes by the index.
    if ptr is not None and (ptr.dim() == 1 or index is None):
        result = _softmax_by_ptr(items, ptr)
    elif index is not None:
        if num_nodes is None:
            num_nodes = int(index.max()) + 1 if index.numel() > 0 else 0
        elif isinstance(num_nodes, torch.Tensor):
            num_nodes = num_nodes.item()
        result = softly.segment_softmax(items, index=index, num_segments=num_nodes)
    else:
        raise TypeError("index and ptr are None; one of them must say what the segments are")
    return result.movedim(0, dim).contiguous()


class CrossEntropyLoss(torch.nn.CrossEntropyLoss):  # type: ignore[misc]
    """As `torch.nn.CrossEntropyLoss`."""

    def forward(self, input: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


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


def _softmax_by_ptr(items: torch.Tensor, ptr: torch.Tensor) -> torch.Tensor:
    """With a ptr, PyG gives a segment that is all -inf the result 0 and the gradient 0, and not NaN."""
    if ptr.dim() != 1 or len(ptr) == 0:
        raise ValueError(f"ptr has shape {list(ptr.shape)}; it must be [segments + 1]")
    if ptr.is_cuda:
        # A GPU cannot refuse a ptr that misses items. With all segments empty, every item gets NaN instead.
        ptr = ptr * ((ptr[0] == 0) & (ptr[-1] == len(items)))
    return softly.segment_softmax(items, offsets=ptr, empty="zero")


def _cross_entropy_of_probabilities(
    input: torch.Tensor,
    target: torch.Tensor,
    axis: int,
    weight: torch.Tensor | None,
    reduction: str,
    label_smoothing: float,
) -> torch.Tensor:
    if target.shape != input.shape:
        raise ValueError(
            f"target has shape {list(target.shape)}; "
            f"a target of probabilities must have input's shape {list(input.shape)}"
        )
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {reduction!r}; it must be 'mean', 'sum' or 'none'")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is {label_smoothing}; it must be from 0 to 1")
    classes = input.shape[axis]
    if weight is not None and weight.shape != (classes,):
        raise ValueError(
            f"weight has shape {list(weight.shape)}; it must have shape [{classes}], one for each class"
        )
    logprobs = softly.log_softmax(input, axis, dtype=torch.promote_types(input.dtype, torch.float32))
    if label_smoothing > 0:
        target = target.to(logprobs.dtype) * (1 - label_smoothing) + label_smoothing / max(classes, 1)
    terms = (logprobs * target).movedim(axis, -1)
    losses = -(terms if weight is None else terms * weight).sum(-1)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


@replaces(None)
def _module_dim(dim: int | None, input: torch.Tensor) -> int:
    """Without a dim, PyTorch's modules guess one from the rank."""
    if dim is None:
        return 0 if input.dim() in (0, 1, 3) else 1
    return dim
