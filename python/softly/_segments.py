"""The three operations over segments of uneven length."""

from typing import Any, NamedTuple

from softly._backends import Backend
from softly._frameworks import Array
from softly._ops.op import run
from softly._ops.segments import GROUP_SEGMENTS, SEGMENT, SEGMENT_BY_INDEX
from softly._softmax import Empty


class Segments(NamedTuple):
    """What `group_segments` gives. Segment s has the items order[offsets[s]:offsets[s + 1]]."""

    offsets: Array
    order: Array


def segment_softmax(
    x: Array,
    *,
    offsets: Array | None = None,
    order: Array | None = None,
    index: Array | None = None,
    num_segments: int | None = None,
    empty: Empty = None,
    backend: Backend | None = None,
) -> Array:
    """The softmax of each segment along axis 0, for each head. Give `offsets`, or else `index`.

    Args:
        x: [items] or [items, heads...], in float16, bfloat16, float32 or float64.
        offsets: Where each segment starts, and then the number of items, in int32 or int64.
        order: With `offsets`, the item at each of their positions, as `group_segments` gives it.
        index: Each item's segment, in any order. It is grouped anew in each call.
        num_segments: Needed with `index`.
        empty: What a segment with nothing above -inf gives: "nan", which is the default, or "zero".
        backend: As for `softmax`.

    Returns:
        An array of x's shape and type. In PyTorch and JAX it is differentiable.
    """
    return _run("softmax", x, offsets, order, index, num_segments, backend, empty)


def segment_log_softmax(
    x: Array,
    *,
    offsets: Array | None = None,
    order: Array | None = None,
    index: Array | None = None,
    num_segments: int | None = None,
    empty: Empty = None,
    backend: Backend | None = None,
) -> Array:
    """The logarithm of `segment_softmax`, which describes the arguments."""
    return _run("log_softmax", x, offsets, order, index, num_segments, backend, empty)


def segment_logsumexp(
    x: Array,
    *,
    offsets: Array | None = None,
    order: Array | None = None,
    index: Array | None = None,
    num_segments: int | None = None,
    empty: Empty = None,
    backend: Backend | None = None,
) -> Array:
    """Each segment's logsumexp, as [segments, heads...], and -inf for an empty one. See `segment_softmax`."""
    return _run("logsumexp", x, offsets, order, index, num_segments, backend, empty)


def group_segments(index: Array, num_segments: int, *, backend: Backend | None = None) -> Segments:
    """Groups items by their segment, and keeps their order within it. Many calls can then share the result.

    Args:
        index: [items] in int32 or int64, each from 0 to `num_segments` - 1.
        num_segments: How many there are, with the empty ones.
        backend: As for `softmax`.
    """
    return Segments(*run(GROUP_SEGMENTS, (index, num_segments, backend)))


def _run(
    operation: str,
    x: Any,
    offsets: Any,
    order: Any,
    index: Any,
    num_segments: int | None,
    backend: Any,
    empty: Empty,
) -> Any:
    if (offsets is None) == (index is None):
        raise TypeError("offsets or index says what the segments are; give exactly one of them")
    if index is None:
        if num_segments is not None:
            raise TypeError("num_segments is given with offsets; it goes only with index")
        return run(SEGMENT, (x, operation, offsets, order, None, backend, empty))[0]
    if order is not None:
        raise TypeError("order is given with index; it goes only with offsets")
    if num_segments is None:
        raise TypeError("num_segments is None; with index it must be an integer")
    if _keeps_grouping(x):
        offsets, order = group_segments(index, num_segments, backend=backend)
    return run(SEGMENT_BY_INDEX, (x, operation, index, num_segments, offsets, order, None, backend, empty))[0]


def _keeps_grouping(x: Any) -> bool:
    """Whether a gradient on CUDA may follow. It would sort again, even an index that is sorted already."""
    if not getattr(x, "requires_grad", False):
        return False
    import torch

    return bool(x.is_cuda and torch.is_grad_enabled())
