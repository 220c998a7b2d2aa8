"""What the package knows of array frameworks without importing any."""

import sys
from collections.abc import Callable
from typing import Any

# An array of any framework, for which no static type is true.
Array = Any
Axis = int | tuple[int, ...] | None


def is_tensor(array: Array) -> bool:
    pytorch = sys.modules.get("torch")
    return pytorch is not None and isinstance(array, pytorch.Tensor)


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile cannot look inside the compiled module, so it is told to end its graph there."""
    pytorch = sys.modules.get("torch")
    if pytorch is not None and pytorch.compiler.is_dynamo_compiling():
        function = pytorch.compiler.disable(function)
    return function
