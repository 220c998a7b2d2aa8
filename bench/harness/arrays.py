"""Makes the benchmark's NumPy arrays, and views them as PyTorch's tensors and back."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

LONG_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bf16":
        import ml_dtypes  # noqa: F401 (importing it teaches NumPy the name)
    return np.dtype(LONG_NAMES[name])


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """On a cache line, as the peers' own allocators would put it."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def to_numpy(result: Any) -> NDArray[Any]:
    if str(result.dtype) == "torch.bfloat16":
        result = result.float()
    return np.asarray(result)


def as_tensor(array: Any) -> Any:
    """A tensor on the same memory. It goes by way of integers, since PyTorch refuses NumPy's bfloat16."""
    import torch

    if not isinstance(array, np.ndarray):
        return array
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
