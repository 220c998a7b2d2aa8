"""Lets a drop-in function be traced, exported and called as its original is."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

# PyTorch's built-in functions also take NumPy's names for their arguments.
NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input"}


def replaces(
    original: Callable[..., Any] | None, names: dict[str, str] | None = None
) -> Callable[[Function], Function]:
    """torch.fx records the function as one node. ONNX lacks softly's operators, and gets `original`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def drop_in(*arguments: Any, **keywords: Any) -> Any:
            for other, name in names.items() if names and keywords else ():
                if other in keywords and name not in keywords:
                    keywords[name] = keywords.pop(other)
            for value in (*arguments, *keywords.values()):
                if isinstance(value, torch.fx.Proxy):
                    return value.tracer.create_proxy("call_function", drop_in, arguments, keywords)
            is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
            is_for_onnx = original and is_traced and torch.onnx.is_in_onnx_export()
            return (original if original and is_for_onnx else function)(*arguments, **keywords)

        return drop_in  # type: ignore[return-value]

    return decorate
