"""The libraries that softly is timed beside: which there are, which to use, and how PyTorch is set up."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

from bench.harness.workload import Workload

# For each device, the peers and the modules that they need. A family's task says how each does its work.
PEERS = {
    "cuda": {
        "pytorch": ["torch"],
        "cudnn": ["torch"],
        "compiled": ["triton"],
        "liger": ["liger_kernel"],
        "triton": ["triton"],
        "jax": ["jax"],
    },
    "cpu": {
        "pytorch": ["torch"],
        "compiled": ["torch"],
        "onnxruntime": ["onnxruntime", "onnx"],
        "jax": ["jax"],
    },
}
SLOW_TO_COMPILE = ("compiled", "liger", "triton")
# It is the benchmark's own kernel, which no user could pick.
_ONLY_IF_NAMED = "triton"


def choose_peers(device: str, named: Sequence[str] | None) -> list[str]:
    installed = [name for name, modules in PEERS[device].items() if all(map(find_spec, modules))]
    if named is None:
        return [name for name in installed if name != _ONLY_IF_NAMED]
    if "all" in named:
        return installed
    if missing := [name for name in named if name in PEERS[device] and name not in installed]:
        raise ValueError(f"the peer {missing[0]} needs {' and '.join(PEERS[device][missing[0]])} installed")
    return [name for name in installed if name in named]


def pytorch_for(work: Workload) -> Any:
    """The module torch, held to the workload's threads."""
    import torch

    if work.threads:
        torch.set_num_threads(work.threads)
    return torch


def compile_afresh(work: Workload, function: Callable[..., Any]) -> Any:
    """torch.compile for one shape, so that it never falls back to a general kernel or to eager.

    It discards what was compiled before, so a task has one compiled peer at most.
    """
    torch = pytorch_for(work)
    torch.compiler.reset()
    # The disk cache's key leaves out alignment, and code that was made for an aligned x copies any other.
    torch.compiler.config.cache_key_tag = f"offset {work.x.offset}"
    return torch.compile(function, dynamic=False, fullgraph=True)
