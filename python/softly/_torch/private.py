"""Every private name of PyTorch that softly uses. Each only saves time or memory, and any may be missing."""

import functools
from importlib import import_module
from typing import Any

import torch

_PATHS = {
    "is_transforming": "_C._are_functorch_transforms_active",
    "is_tracing": "_C._is_tracing",
    "dispatch_mode_count": "_C._len_torch_dispatch_stack",
    "has_storage": "_C._has_storage",
    "is_zero_tensor": "Tensor._is_zerotensor",
    "dual_level": "autograd.forward_ad._current_level",
    "empty_on_cpu": "_C._dynamo.guards._empty_strided_cpu",
    "empty_on_cuda": "_C._dynamo.guards._empty_strided_cuda",
    "current_device": "_C._cuda_getDevice",
    "next_sequence_number": "_C._autograd._get_sequence_nr",
    "view_base": "Tensor._base",
    "saved_by_nodes": "_C._functions.ExpBackward0._raw_saved_result",
    "storage_users": "_C._storage_Use_Count",
    "storage_address": "UntypedStorage._cdata",
    "node_sequence_number": "autograd.function.BackwardCFunction._sequence_nr",
}


def _find(path: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), torch)


_FOUND = {name: _find(path) for name, path in _PATHS.items()}


def _has(*names: str) -> bool:
    return all(_FOUND[name] is not None for name in names)


# The binding reads the names of this block. If one of the first six is missing, calls take the dispatcher.
CAN_ASK = _has(
    "is_transforming", "is_tracing", "dispatch_mode_count", "has_storage", "is_zero_tensor", "dual_level"
)
# Each gives something true while it stands between a call and the tensors' memory.
INTERCEPTORS = (_FOUND["is_transforming"], _FOUND["is_tracing"], _FOUND["dispatch_mode_count"])
HAS_STORAGE = _FOUND["has_storage"]
IS_ZERO_TENSOR = _FOUND["is_zero_tensor"]
# The attribute of torch.autograd.forward_ad that is negative unless tensors may have tangents.
DUAL_LEVEL = _PATHS["dual_level"].rpartition(".")[2]
# What Inductor's code allocates with. They skip PyTorch's parser and dispatcher, and use the current device.
EMPTY_ON_CPU, EMPTY_ON_CUDA = _FOUND["empty_on_cpu"], _FOUND["empty_on_cuda"]
CURRENT_DEVICE = _FOUND["current_device"]

# The attribute that gives the tensor of which another is a view.
VIEW_BASE = _PATHS["view_base"].rpartition(".")[2]

_CAN_INSPECT_GRAPH = _has(
    "next_sequence_number",
    "node_sequence_number",
    "saved_by_nodes",
    "view_base",
    "storage_users",
    "storage_address",
)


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


def is_exporting() -> bool:
    """Some versions of torch.compile trace the public function as true."""
    return bool(getattr(torch.compiler, "_is_exporting_flag", torch.compiler.is_exporting()))


def compiles_every_float_as_changing() -> bool:
    """As torch.compile does with `dynamic=True`."""
    return not getattr(torch._dynamo.config, "assume_static_by_default", True)


def hooks_saved_tensors() -> bool:
    """Whether checkpointing, offloading or the like takes over the tensors that autograd saves now."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("softly asks whether there are any"):
            return False
    except RuntimeError:
        return True


def is_needed_by_no_node(tensor: torch.Tensor) -> bool:
    """Whether `tensor` was just made by a recorded operation, and nothing has kept its values for a gradient.

    Autograd's versions cannot be left to find that out, as it checks none under saved-tensor hooks, and a
    compiled graph may return an alias with a version of its own. A node that saves its argument came after
    the tensor and its views. One that saves its result holds another tensor on the same storage, or has
    handed it to a hook.
    """
    if not _CAN_INSPECT_GRAPH or hooks_saved_tensors():
        return False
    base = tensor._base
    maker = (tensor if base is None else base).grad_fn
    if maker is None or _may_have_used_hooks(maker):
        return False
    node, number, tensors = tensor.grad_fn, _FOUND["next_sequence_number"]() - 1, 1
    while node is not None and node._sequence_nr() == number > maker._sequence_nr():
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return False  # a custom function may save the argument that it returns
        node, number, tensors = node.next_functions[0][0], number - 1, tensors + 1
    if node is None or node._sequence_nr() != number:
        return False
    # Views between the tensor and its base pass for saved results, unless the maker is known to save none.
    allowed = tensors if maker.name().startswith("Addmm") else min(tensors, 2)
    storage = tensor.untyped_storage()
    return bool(_FOUND["storage_users"](storage._cdata) <= allowed + 1)  # `storage` is one


def _may_have_used_hooks(node: Any) -> bool:
    saved = [getattr(node, name) for name in _saved_names(node.__class__)]
    flat = [each for group in saved for each in (group if isinstance(group, tuple) else (group,))]
    # A write to a view hides its own node inside a CopySlices.
    return any(each.unpack_hook for each in flat) or node.name().endswith("CopySlices")


@functools.lru_cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def hide_from_compiler(*subclasses: type) -> None:
    """Has torch.compile end its graphs at such tensors. Otherwise it inspects them, which they may refuse."""
    import_module("torch._dynamo")
    if (hidden := _find("_dynamo.config.nontraceable_tensor_subclasses")) is not None:
        hidden.update(subclasses)


def count_forward_hooks(module: torch.nn.Module) -> int | None:
    """None if PyTorch does not tell."""
    hooks = getattr(module, "_forward_hooks", None)
    return None if hooks is None else len(hooks)


def has_partial_backward_hooks(module: torch.nn.Module) -> bool:
    """Those of the deprecated register_backward_hook, which attach to the last node of a module's result."""
    find = getattr(module, "_get_backward_hooks", None)
    return find is not None and bool(find()[1])


def version_of(tensor: torch.Tensor) -> int | None:
    """It grows with each change in place. None if PyTorch does not tell."""
    return None if tensor.is_inference() else getattr(tensor, "_version", None)
