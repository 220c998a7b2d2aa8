"""The compiled module. It is private, and checks every argument itself."""

from typing import Any

version: str

def run(
    operation: str,
    x: object,
    axis: object,
    out: object,
    dtype: object,
    scale: float,
    empty: str | None,
    backend: str | None,
    keepdims: bool,
) -> Any: ...
def explain(
    operation: str,
    x: object,
    axis: object,
    out: object,
    dtype: object,
    scale: float,
    empty: str | None,
    backend: str | None,
    keepdims: bool,
) -> str: ...
def backend_info(backend: str, /) -> str: ...
def set_num_threads(count: int) -> None: ...
def get_num_threads() -> int: ...
def time_on_device(x: object, repeats: int, /) -> tuple[float, float]: ...
