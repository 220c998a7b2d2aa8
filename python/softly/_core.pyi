"""The compiled module. It is private, and checks every argument itself."""

from collections.abc import Mapping
from typing import Any

version: str

# scale, softcap, bias, bias_scale, where, lengths, causal, window, query_start, sink
_Options = tuple[object, ...]

def run(
    operation: str,
    x: object,
    axis: object,
    out: object,
    dtype: object,
    empty: str | None,
    backend: str | None,
    keepdims: bool,
    options: _Options,
) -> Any: ...

call = run

def explain(
    operation: str,
    x: object,
    axis: object,
    out: object,
    dtype: object,
    empty: str | None,
    backend: str | None,
    keepdims: bool,
    options: _Options,
) -> str: ...
def gradient(
    operation: str,
    axis: object,
    empty: str | None,
    options: _Options,
    x: object,
    out: object,
    out_gradient: object,
    x_gradient: object,
    bias_gradient: object,
    sink_gradient: object,
) -> None: ...
def sample(logits: object, out: object, settings: Mapping[str, object]) -> Any: ...
def sample_details(
    logits: object, out: object, top_n: int, probs: bool, logprobs: str, settings: Mapping[str, object]
) -> tuple[Any, ...]: ...
def cross_entropy(logits: object, call: tuple[Any, ...], step: tuple[Any, ...]) -> tuple[Any, ...]: ...
def token_stats(logits: object, call: tuple[Any, ...], step: tuple[Any, ...]) -> tuple[Any, ...]: ...
def loss_state_length(ids: int, /) -> int: ...
def merge_loss_states(states: object, /) -> Any: ...
def rescale_loss_gradient(gradient: object, axis: int, assumed: object, actual: object, /) -> None: ...
def segment(operation: str, x: object, offsets: object, order: object, upstream: object) -> Any: ...
def group_segments(index: object, num_segments: int) -> tuple[Any, Any]: ...
def is_traced() -> bool: ...
def is_intercepted(x: object, out: object, options: _Options) -> bool: ...
def backend_info(backend: str, /) -> str: ...
def set_num_threads(count: int) -> None: ...
def get_num_threads() -> int: ...
def time_on_device(x: object, repeats: int, /) -> tuple[float, float]: ...
