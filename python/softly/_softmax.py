"""softmax, log_softmax and logsumexp."""

from types import EllipsisType
from typing import Literal

from softly._backends import Backend
from softly._frameworks import Array, Axis
from softly._ops.op import run
from softly._ops.softmax import SOFTMAX

Empty = Literal["nan", "zero"] | None


def softmax(
    x: Array,
    axis: Axis = -1,
    *,
    out: Array | None = None,
    dtype: object = None,
    scale: float | Array = 1.0,
    softcap: float | None = None,
    bias: Array | None = None,
    bias_scale: float | Array = 1.0,
    where: Array | None = None,
    lengths: int | Array | None = None,
    causal: bool = False,
    window: int | None = None,
    query_start: int | Array | None = None,
    sink: float | Array | None = None,
    empty: Empty = None,
    backend: Backend | None = None,
) -> Array:
    """exp(z) / sum(exp(z)) along each row, where z is `x` after the options.

    Args:
        x: A NumPy, PyTorch, CuPy or JAX array of float16, bfloat16, float32 or float64, with any strides.
            Python numbers, lists, and NumPy integers and booleans become float64.
        axis: The axis that a row runs along, a tuple of axes that it spans, or None for all of them.
        out: Where to write the result, which may be `x` itself. It must not overlap `x` otherwise.
        dtype: The result's type: that of `x` (the default), or float32 when `x` has 16 bits.
        scale: Multiplies the finite values of `x`. Per row: one number, or an array that broadcasts against
            the rows, with the row's axes either dropped or of extent 1.
        softcap: A positive c, which then gives c * tanh(z / c).
        bias: An array that is then added. It broadcasts to `x`.
        bias_scale: Multiplies the finite values of `bias` first. Per row.
        where: Booleans that broadcast to `x`. False excludes an element: it counts as -inf whatever it holds.
        lengths: Keeps the first so many elements. Per row.
        causal: Reads the last two axes as [queries, keys], and keeps keys up to d = query + `query_start`.
        window: Keeps only so many keys, ending at d.
        query_start: By default keys - queries, as with a key cache. Needed beside `lengths`. Per row.
        sink: One more logit, which joins the sum and has no output. Per row.
        empty: What a row with nothing above -inf gives: "nan" or "zero". The default is "zero" when `bias`,
            `where`, `lengths`, `causal` or `window` is given.
        backend: By default, where `x` is. "cuda" and "vulkan" move a host array to the GPU and the result
            back. Vulkan has no float64, and SOFTLY_VULKAN_DEVICE chooses its device by index or name.

    Returns:
        `out` if given, or else a new array of the same kind as `x` on the same device. For PyTorch and CuPy
        arrays on a GPU, the work is enqueued on the framework's current stream. In PyTorch and JAX, the
        result is differentiable to `x`, `scale`, `bias` and `sink`.
    """
    values = (x, "softmax", axis, out, dtype, backend, scale, softcap, bias, bias_scale, where,
              lengths, causal, window, query_start, sink, empty)  # fmt: skip
    return run(SOFTMAX, values)[0]


def log_softmax(
    x: Array,
    axis: Axis = -1,
    *,
    out: Array | None = None,
    dtype: object = None,
    scale: float | Array = 1.0,
    softcap: float | None = None,
    bias: Array | None = None,
    bias_scale: float | Array = 1.0,
    where: Array | None = None,
    lengths: int | Array | None = None,
    causal: bool = False,
    window: int | None = None,
    query_start: int | Array | None = None,
    sink: float | Array | None = None,
    empty: Empty = None,
    backend: Backend | None = None,
) -> Array:
    """z - log(sum(exp(z))) along each row, where z is `x` after the options.

    The arguments are those of `softmax`. With empty="zero", a row with nothing above -inf gives -inf.
    """
    values = (x, "log_softmax", axis, out, dtype, backend, scale, softcap, bias, bias_scale, where,
              lengths, causal, window, query_start, sink, empty)  # fmt: skip
    return run(SOFTMAX, values)[0]


def logsumexp(
    x: Array,
    axis: Axis | EllipsisType = ...,
    *,
    keepdims: bool = False,
    out: Array | None = None,
    dtype: object = None,
    scale: float | Array = 1.0,
    softcap: float | None = None,
    bias: Array | None = None,
    bias_scale: float | Array = 1.0,
    where: Array | None = None,
    lengths: int | Array | None = None,
    causal: bool = False,
    window: int | None = None,
    query_start: int | Array | None = None,
    sink: float | Array | None = None,
    empty: Empty = None,
    backend: Backend | None = None,
) -> Array:
    """log(sum(exp(z))) of each row, where z is `x` after the options.

    `axis` must be given when `x` has more than one, since libraries disagree on the default. `keepdims` keeps
    the row's axes in the result, with extent 1. The other arguments are those of `softmax`. A row with
    nothing above -inf gives -inf, whatever `empty` is.
    """
    values = (x, "logsumexp", axis, out, dtype, backend, scale, softcap, bias, bias_scale, where,
              lengths, causal, window, query_start, sink, empty, keepdims)  # fmt: skip
    return run(SOFTMAX, values)[0]
