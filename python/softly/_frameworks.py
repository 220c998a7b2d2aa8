"""What the package knows of array frameworks without importing any."""

from typing import Any

# An array of any framework, for which no static type is true.
Array = Any
Axis = int | tuple[int, ...] | None


# Of these frameworks' arrays, only PyTorch's have it. Asking sys.modules instead would make torch.compile
# walk through all of that, while imports change it.
TENSOR_ATTRIBUTE = "is_leaf"


def __getattr__(name: str) -> Any:
    """Gives `is_dynamo_compiling` to a caller that has met a tensor, and keeps it for the next."""
    if name != "is_dynamo_compiling":
        raise AttributeError(name)
    import torch

    globals().pop("__getattr__", None)  # Python is quicker to look into a module that has none
    return globals().setdefault(name, torch.compiler.is_dynamo_compiling)
