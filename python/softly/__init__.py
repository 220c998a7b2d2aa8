"""Softmax at the speed of a memory copy, for NumPy, PyTorch, CuPy and JAX arrays."""

from types import EllipsisType
from typing import Any, Literal

from softly import _core

__all__ = [
    "__version__",
    "backends",
    "explain",
    "get_num_threads",
    "log_softmax",
    "logsumexp",
    "set_num_threads",
    "softmax",
]

__version__: str = _core.version

# The result's type follows from the argument's framework, element type and rank, so no static type is true.
_Array = Any
_Axis = int | tuple[int, ...] | None
_Empty = Literal["nan", "zero"] | None
_Backend = Literal["cpu", "cuda"]

_BACKENDS: tuple[_Backend, ...] = ("cpu", "cuda")


def softmax(
    x: _Array,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    dtype: object = None,
    scale: float = 1.0,
    empty: _Empty = None,
    backend: _Backend | None = None,
) -> _Array:
    """exp(z) / sum(exp(z)) along each row, where z is `scale` * `x`.

    Args:
        x: A NumPy, PyTorch, CuPy or JAX array of float16, bfloat16, float32 or float64, with any strides.
            Python numbers, lists, and NumPy integers and booleans become float64.
        axis: The axis that a row runs along, a tuple of axes that it spans, or None for all of them.
        out: Where to write the result, which may be `x` itself. It must not overlap `x` otherwise.
        dtype: The result's type: that of `x` (the default), or float32 when `x` has 16 bits.
        scale: Multiplies the finite values of `x`. Any finite number.
        empty: What a row with nothing above -inf gives: "nan" (the default) or "zero".
        backend: By default, where `x` is. "cuda" moves a host array to the GPU and the result back.

    Returns:
        `out` if given, or else a new array of the same kind as `x` on the same device. For PyTorch and CuPy
        arrays on a GPU, the work is enqueued on the framework's current stream.
    """
    return _core.run("softmax", x, axis, out, dtype, scale, empty, backend, False)


def log_softmax(
    x: _Array,
    axis: _Axis = -1,
    *,
    out: _Array | None = None,
    dtype: object = None,
    scale: float = 1.0,
    empty: _Empty = None,
    backend: _Backend | None = None,
) -> _Array:
    """z - log(sum(exp(z))) along each row, where z is `scale` * `x`.

    The arguments are those of `softmax`. With empty="zero", a row with nothing above -inf gives -inf.
    """
    return _core.run("log_softmax", x, axis, out, dtype, scale, empty, backend, False)


def logsumexp(
    x: _Array,
    axis: _Axis | EllipsisType = ...,
    *,
    keepdims: bool = False,
    out: _Array | None = None,
    dtype: object = None,
    scale: float = 1.0,
    empty: _Empty = None,
    backend: _Backend | None = None,
) -> _Array:
    """log(sum(exp(z))) of each row, where z is `scale` * `x`.

    `axis` must be given when `x` has more than one, since libraries disagree on the default. `keepdims` keeps
    the row's axes in the result, with extent 1. The other arguments are those of `softmax`. A row with
    nothing above -inf gives -inf, whatever `empty` is.
    """
    return _core.run("logsumexp", x, axis, out, dtype, scale, empty, backend, keepdims)


def explain(
    x: _Array,
    axis: _Axis = -1,
    *,
    operation: Literal["softmax", "log_softmax", "logsumexp"] = "softmax",
    keepdims: bool = False,
    out: _Array | None = None,
    dtype: object = None,
    scale: float = 1.0,
    empty: _Empty = None,
    backend: _Backend | None = None,
) -> str:
    """Say how `operation` would run with these arguments, without running it. The wording may change."""
    return _core.explain(operation, x, axis, out, dtype, scale, empty, backend, keepdims)


def backends() -> list[_Backend]:
    """The back ends that work on this machine. `softly info` says why another is missing."""
    return [backend for backend in _BACKENDS if _describe(backend)[0]]


def set_num_threads(count: int) -> None:
    """Set the most threads that a CPU call uses. 0 restores the default, which is OpenMP's."""
    _core.set_num_threads(count)


def get_num_threads() -> int:
    """The most threads that a CPU call uses."""
    return _core.get_num_threads()


def _describe(backend: _Backend) -> tuple[bool, str]:
    """Whether a back end works, with its devices or else the reason."""
    try:
        return True, _core.backend_info(backend)
    except RuntimeError as error:
        return False, str(error)
