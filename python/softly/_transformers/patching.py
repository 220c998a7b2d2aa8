"""Finds a model inside its wrappers, and has its calls with labels follow their logits to the loss."""

import collections
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NamedTuple

import torch
import transformers

from softly._torch import private
from softly._transformers.logits import ADVICE, Hidden, Logits, Step, replaced

_STEP: contextvars.ContextVar[Step | None] = contextvars.ContextVar("step", default=None)


class Settings(NamedTuple):
    label_smoothing: float
    z_loss: float
    keep_logits: bool


def patch(wrapper: Any, settings: Settings) -> None:
    """Nothing is changed unless every model inside can be."""
    models = list(_models_in(wrapper)) if isinstance(wrapper, torch.nn.Module) else []
    if not models:
        raise TypeError(
            f"model is of type {type(wrapper).__name__}; it must be a transformers model, or hold one"
        )
    for model in models:
        if _labels_place(model.__class__) is None:
            raise ValueError(
                f"{type(model).__name__} takes no labels; patch a model that computes its own loss"
            )
        _head_of(model)
    for model in models:
        if not hasattr(type(model), "softly_settings"):
            _replace_forward(model)
        model.softly_settings = settings
        _hook(_head_of(model))


def _replace_forward(model: Any) -> None:
    """Accelerate sets a wrapper on the instance, and keeps the stock method to put it back later."""
    stock, own = model.__class__.forward, vars(model)
    model.__class__ = _patched_class(model.__class__)
    for name, value in list(own.items()):
        if inspect.ismethod(value) and value.__func__ is stock and value.__self__ is model:
            own[name] = MethodType(model.__class__.forward, model)
    if "forward" in own:
        wrapper = functools.partial(_run, model, model.forward)
        model.forward = functools.update_wrapper(wrapper, own.get("_original_forward", model.forward))


def _models_in(module: Any) -> Iterator[Any]:
    """The outermost ones."""
    if isinstance(module, transformers.PreTrainedModel):
        yield module
    else:
        for child in module.children():
            yield from _models_in(child)


def _head_of(model: Any) -> Any:
    """It is found for each call, since PEFT or a resizing may replace it."""
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel):
            for head in (module.get_output_embeddings(), getattr(module, "lm_head", None)):
                if isinstance(head, torch.nn.Module):
                    return head
    raise ValueError(
        f"{type(model).__name__} has no output embeddings; patch a model that has a language head"
    )


@functools.cache
def _labels_place(kind: Any) -> int | None:
    names = list(inspect.signature(kind.forward).parameters)[1:]
    return names.index("labels") if "labels" in names else None


@functools.cache
def _patched_class(stock: Any) -> Any:
    """A subclass of the same name. A hook would not do, because PEFT calls `forward` itself."""

    @functools.wraps(stock.forward)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _run(self, functools.partial(stock.forward, self), *args, **kwargs)

    # Accelerate unwraps a method as far as it can, which must not lead past this one.
    vars(forward)["__signature__"] = inspect.signature(vars(forward).pop("__wrapped__"))

    def reduce(self: Any, _protocol: int) -> Any:
        return _blank_model, (stock,), self.__getstate__()

    names = {name: getattr(stock, name) for name in ("__module__", "__qualname__", "__doc__")}
    members = {"forward": forward, "__reduce_ex__": reduce, "softly_settings": None}
    return type(stock)(stock.__name__, (stock,), names | members)


def _blank_model(stock: Any) -> Any:
    """Pickles name this function."""
    return object.__new__(_patched_class(stock))


def _run(model: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    step = _step_of(model, args, kwargs)
    if step is None:
        return forward(*args, **kwargs)
    token = _STEP.set(step)
    try:
        output = forward(*args, **kwargs)
    finally:
        _STEP.reset(token)
    return _finished(step, output)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _step_of(model: Any, args: Any, kwargs: Any) -> Step | None:
    settings, outer, place = model.softly_settings, _STEP.get(), _labels_place(model.__class__)
    labels = args[place] if place is not None and place < len(args) else kwargs.get("labels")
    if labels is None or settings is None or (outer is not None and outer.model is model):
        return None
    head = _hook(_head_of(model))
    keeps_logits = settings.keep_logits or not model.training
    step = Step(model, head, keeps_logits, settings.label_smoothing, settings.z_loss)
    if step.has_grad and private.has_partial_backward_hooks(head):
        raise step.refuse(
            "has a hook from register_backward_hook on its head", "use register_full_backward_hook"
        )
    return step


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _finished(step: Step, output: Any) -> Any:
    if not step.has_loss and (step.model.training or step.label_smoothing or step.z_loss):
        if step.keeps_logits:
            raise step.refuse("takes no cross_entropy of its head's logits", "softly cannot serve it")
        raise step.refuse("has a head that is no plain linear layer, or takes no cross_entropy of it", ADVICE)
    return _without_stand_ins(output)


def _without_stand_ins(output: Any) -> Any:
    if not isinstance(output, transformers.utils.ModelOutput):
        return replaced(output, Logits | transformers.utils.ModelOutput, _replacement)
    for name, value in list(output.items()):
        new = _without_stand_ins(value)
        if new is None:  # a ModelOutput has no item for a field that is None
            collections.OrderedDict.__delitem__(output, name)
        if new is not value:
            setattr(output, name, new)
    return output


def _replacement(value: Any) -> Any:
    return value.formed() if isinstance(value, Logits) else _without_stand_ins(value)


def _hook(head: Any) -> Any:
    """The hooks do nothing outside of a step that has this head."""
    if "softly_hooks" not in vars(head):
        head.register_forward_pre_hook(_before_head)
        head.register_forward_hook(_after_head)
        head.softly_hooks = True
    return head


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _before_head(head: Any, args: Any) -> Any:
    step = _STEP.get()
    if (
        step is None
        or step.head is not head
        or step.keeps_logits
        or not args
        or type(args[0]) is not torch.Tensor
    ):
        return None
    return Hidden.of(args[0], step), *args[1:]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _after_head(head: Any, _args: Any, output: Any) -> Any:
    step = _STEP.get()
    if step is None or step.head is not head or not step.keeps_logits or type(output) is not torch.Tensor:
        return None
    return Logits.of(output, step, output.dtype, output.device)
