"""Every private name of PyTorch that softly uses. Each only saves time or memory, and any may be missing."""

import functools
from typing import Any

import torch

_PATHS = {
    "is_transforming": "_C._are_functorch_transforms_active",
    "is_tracing": "_C._is_tracing",
    "dispatch_mode_count": "_C._len_torch_dispatch_stack",
    "has_storage": "_C._has_storage",
    "dual_level": "autograd.forward_ad._current_level",
    "empty_on_cpu": "_C._dynamo.guards._empty_strided_cpu",
    "empty_on_cuda": "_C._dynamo.guards._empty_strided_cuda",
    "current_device": "_C._cuda_getDevice",
    "next_sequence_number": "_C._autograd._get_sequence_nr",
    "view_base": "Tensor._base",
    "saved_tensors_of_nodes": "_C._functions.ExpBackward0._raw_saved_result",
    "sequence_numbers_of_nodes": "autograd.function.BackwardCFunction._sequence_nr",
}


def _find(path: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), torch)


_FOUND = {name: _find(path) for name, path in _PATHS.items()}


def _has(*names: str) -> bool:
    return all(_FOUND[name] is not None for name in names)


# The binding reads the names of this block. Unless it has all of its questions, every call takes the dispatcher.
CAN_ASK = _has("is_transforming", "is_tracing", "dispatch_mode_count", "has_storage", "dual_level")
# Each gives something true while it stands between a call and the tensors' memory.
INTERCEPTORS = (_FOUND["is_transforming"], _FOUND["is_tracing"], _FOUND["dispatch_mode_count"])
HAS_STORAGE = _FOUND["has_storage"]
# The attribute of torch.autograd.forward_ad that is negative unless tensors may have tangents.
DUAL_LEVEL = _PATHS["dual_level"].rpartition(".")[2]
# What Inductor's code allocates with. They skip PyTorch's parser and dispatcher, and use the current device.
EMPTY_ON_CPU, EMPTY_ON_CUDA = _FOUND["empty_on_cpu"], _FOUND["empty_on_cuda"]
CURRENT_DEVICE = _FOUND["current_device"]


class _Untransformable(torch.autograd.Function):  # type: ignore[misc]
    """torch.func refuses a function that has no `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def is_transforming() -> bool:
    """Whether a transform of torch.func, such as vmap, is active."""
    if _has("is_transforming"):
        return bool(_FOUND["is_transforming"]())
    try:
        _Untransformable.apply()
    except RuntimeError:
        return True
    return False


def hooks_saved_tensors() -> bool:
    """Whether checkpointing, offloading or the like takes over the tensors that autograd saves now."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("softly asks whether there are any"):
            return False
    except RuntimeError:
        return True


def would_notice_a_write(tensor: torch.Tensor) -> bool:
    """Whether autograd is sure to raise an error if `tensor` is overwritten while a node still needs it.

    It checks no version of a tensor that was saved under hooks. So the node that made the tensor must have
    saved nothing that way, and no node but those of its views may have been made since.
    """
    needs = ("next_sequence_number", "view_base", "saved_tensors_of_nodes", "sequence_numbers_of_nodes")
    if not _has(*needs) or hooks_saved_tensors():
        return False
    maker = (tensor if tensor._base is None else tensor._base).grad_fn
    if maker is None:
        return False
    node = tensor.grad_fn
    number = _FOUND["next_sequence_number"]() - 1
    while node is not None and node._sequence_nr() == number:
        if number == maker._sequence_nr():
            return not any(saved.unpack_hook for saved in _saved_by(maker))
        node, number = node.next_functions[0][0], number - 1
    return False


def _saved_by(node: Any) -> list[Any]:
    saved = [getattr(node, name) for name in _saved_names(node.__class__)]
    return [each for group in saved for each in (group if isinstance(group, tuple) else (group,))]


@functools.lru_cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
