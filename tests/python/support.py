"""Inputs, a reference and process helpers that the tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special

from bench.families.softmax.reference import worst_error
from bench.harness.arrays import LONG_NAMES, numpy_dtype

ROOT = Path(__file__).resolve().parents[2]
OPERATIONS = ["softmax", "log_softmax", "logsumexp"]
DTYPES = [numpy_dtype(name).name for name in LONG_NAMES]
SHORT_NAMES = {long: short for short, long in LONG_NAMES.items()}


def logits(*shape, dtype=np.float32, seed=0):
    return np.asarray(3 * np.random.default_rng(seed).standard_normal(shape)).astype(dtype)


def assert_right(operation, x, result, axis=-1):
    """`result`, a NumPy array, has SciPy's shape and is within the promised bound."""
    x, result = np.asarray(x).astype(np.float64), np.asarray(result)
    assert result.shape == np.shape(getattr(scipy.special, operation)(x, axis=axis))
    axes = tuple(range(x.ndim)) if axis is None else np.atleast_1d(axis).tolist()
    length = np.prod([x.shape[d] for d in axes], dtype=int)

    def rows(array):
        return np.moveaxis(array, axes, range(-len(axes), 0)).reshape(-1, length)

    result_rows = result.reshape(-1, 1) if operation == "logsumexp" else rows(result)
    assert worst_error(np, operation, rows(x), result_rows, SHORT_NAMES[result.dtype.name]) <= 1


def missing_gpu(reason):
    if os.environ.get("SOFTLY_REQUIRE_GPU") == "1":
        pytest.fail(f"SOFTLY_REQUIRE_GPU is set, but {reason}")
    pytest.skip(f"needs a GPU: {reason}")


def python(*arguments, cwd=None, **options):
    """Runs a new interpreter that finds the same softly, and the benchmark."""
    path = os.pathsep.join([*(os.path.abspath(entry) for entry in sys.path), str(ROOT)])
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **options,
    )


def assert_runs(code, cwd=None):
    process = python("-c", code, cwd=cwd)
    assert process.returncode == 0, process.stderr
    return process


def check_operators(run, second_derivatives=True):
    """Puts each of softly's operators that `run` reaches through opcheck, and gives their names."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "softly":
                seen.append((operator, args))
            return operator(*args, **kwargs or {})

    def as_leaf(value, has_gradient):
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().requires_grad_(has_gradient and value.requires_grad)

    with Recorder():
        run()
    for operator, arguments in seen:
        has_gradient = second_derivatives or not operator.name().endswith("_gradient")
        torch.library.opcheck(operator, tuple(as_leaf(each, has_gradient) for each in arguments))
    return [operator.name() for operator, _ in seen]


def pytorch_geometric():
    """Its utilities. It needs TorchScript, which the newest PyTorch no longer has."""
    if not hasattr(pytest.importorskip("torch").jit, "script"):
        pytest.skip("PyTorch Geometric does not run on this PyTorch")
    return pytest.importorskip("torch_geometric.utils")
