"""Softmax on a GPU by Triton and by cuDNN."""

import ctypes
import functools
import math
from typing import Any

import torch

from bench.harness.contest import Contender, Unsupported
from bench.harness.workload import Workload


def triton(work: Workload, _x: Any, _out: Any) -> Contender:
    if not work.is_dense or work.axis % len(work.shape) != len(work.shape) - 1:
        raise Unsupported("it takes dense rows only")
    from bench.families.softmax.triton_rows import row_per_program

    return row_per_program(work)


@functools.cache
def _cudnn() -> tuple[ctypes.CDLL, ctypes.c_void_p]:
    """The library that PyTorch brings, and a handle on the benchmark's stream."""
    library = ctypes.CDLL(f"libcudnn.so.{torch.backends.cudnn.version() // 10000}")
    handle = ctypes.c_void_p()
    _check(library.cudnnCreate(ctypes.byref(handle)))
    _check(library.cudnnSetStream(handle, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)))
    return library, handle


def _check(status: int) -> None:
    if status != 0:
        raise Unsupported(f"cuDNN returned status {status}")


def cudnn(work: Workload, _x: Any, _out: Any) -> Contender:
    if not work.is_dense or work.widen or work.operation == "logsumexp" or math.prod(work.shape) >= 1 << 31:
        raise Unsupported("it has no such call")
    library, handle = _cudnn()
    axis = work.axis % len(work.shape)
    outer, inner = math.prod(work.shape[:axis]), math.prod(work.shape[axis + 1 :])

    # The values of cudnnTensorFormat_t, cudnnDataType_t, cudnnSoftmaxAlgorithm_t and cudnnSoftmaxMode_t.
    nchw = 0
    dtype = {"f32": 0, "f64": 1, "f16": 2, "bf16": 9}[work.dtype]
    algorithm = {"softmax": 1, "log_softmax": 2}[work.operation]
    mode = 0 if inner == 1 else 1

    layout = ctypes.c_void_p()
    _check(library.cudnnCreateTensorDescriptor(ctypes.byref(layout)))
    _check(library.cudnnSetTensor4dDescriptor(layout, nchw, dtype, outer, work.shape[axis], inner, 1))
    real = ctypes.c_double if work.dtype == "f64" else ctypes.c_float
    one, zero = ctypes.byref(real(1)), ctypes.byref(real(0))

    def run(x: Any, out: Any) -> Any:
        source, target = ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(out.data_ptr())
        _check(
            library.cudnnSoftmaxForward(handle, algorithm, mode, one, layout, source, zero, layout, target)
        )
        return out

    return run


PEERS = {"cudnn": cudnn, "triton": triton}
