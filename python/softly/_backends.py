"""Which back ends work here, and their settings."""

from typing import Literal, get_args

from softly import _core

Backend = Literal["cpu", "cuda", "vulkan"]

BACKENDS: tuple[Backend, ...] = get_args(Backend)


def backends() -> list[Backend]:
    """The back ends that work on this machine. `softly info` says why another is missing."""
    return [backend for backend in BACKENDS if describe(backend)[0]]


def set_num_threads(count: int) -> None:
    """Set the most threads that a CPU call uses. 0 restores the default, which is OpenMP's."""
    _core.set_num_threads(count)


def get_num_threads() -> int:
    """The most threads that a CPU call uses."""
    return _core.get_num_threads()


def describe(backend: Backend) -> tuple[bool, str]:
    """Whether a back end works, with its devices or else the reason."""
    try:
        return True, _core.backend_info(backend)
    except RuntimeError as error:
        return False, str(error)
