"""Tensors that follow a model's logits from its head to its call of cross_entropy, which softly takes over.

So the model's own code still says what the loss is: its shift, its cap, its reduction and its other terms.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch

import softly
from softly._torch import private
from softly._torch.linear import product_type
from softly._transformers.product import OPERATIONS, Product

# What any tensor can tell without its values.
_FACTS = {
    *("shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "is_cuda", "layout", "is_leaf"),
    *("requires_grad", "grad_fn", "is_floating_point", "is_complex", "__hash__", "__repr__", "__format__"),
}
_CASTS = {"float", "to", "type", "type_as", "contiguous"}
_RESHAPES = {"view", "reshape", "flatten", "squeeze", "unsqueeze"}
_PERMUTATIONS = {"transpose", "permute", "movedim", "swapaxes", "mT"}

ADVICE = "patch it with keep_logits=True, which forms the logits and fuses only the loss"


@dataclasses.dataclass
class Step:
    """One call of a patched model with labels."""

    model: Any
    head: Any
    keeps_logits: bool
    label_smoothing: float
    z_loss: float
    has_grad: bool = dataclasses.field(default_factory=torch.is_grad_enabled)
    has_loss: bool = False
    writes: int = 0  # operations in place so far
    gradient_hooks: list[Callable[..., Any]] = dataclasses.field(default_factory=list)
    # The operands of products that are put off, each with the version that it had then.
    operands: list[tuple[Any, int | None]] = dataclasses.field(default_factory=list)

    def refuse(self, what: str, advice: str = ADVICE) -> ValueError:
        return ValueError(f"{type(self.model).__name__} {what}; {advice}")


class Hidden(torch.Tensor):  # type: ignore[misc]
    """A head's input, whose product with the head's weights is put off."""

    source: Any
    step: Step

    @staticmethod
    def of(values: Any, step: Step) -> "Hidden":
        hidden: Hidden = values.as_subclass(Hidden)
        hidden.source, hidden.step = values, step
        return hidden

    def plain(self) -> Any:
        """The same tensor each time, so that its hooks are met. An autograd function's result has none."""
        return self.source if hasattr(self, "source") else _plain(self)

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        step = getattr(args[0], "step", None) if args and isinstance(args[0], Hidden) else None
        if step and function is torch.nn.functional.linear and torch.is_grad_enabled() == step.has_grad:
            logits = _put_off(step, *args, **kwargs or {})
            if logits is not None:
                return logits
        args, kwargs = replaced((args, kwargs or {}), Hidden, Hidden.plain)
        result = function(*args, **kwargs)
        return (
            Hidden.of(result, step)
            if step and _name_of(function) in _CASTS and torch.is_tensor(result)
            else result
        )


def _put_off(step: Step, hidden: Any, weight: Any, bias: Any = None) -> Any:
    """A weight of any other class, such as a quantised one, has arithmetic of its own."""
    if any(type(each) not in (torch.Tensor, torch.nn.Parameter, type(None)) for each in (weight, bias)):
        return None
    if private.is_transforming():
        raise step.refuse("runs inside a transform of torch.func")
    # Another hook than softly's own may change or free them before the loss, as FSDP's does.
    has_hooks = private.count_forward_hooks(step.head) != 1

    def kept(operand: Any) -> Any:
        if has_hooks or (version := private.version_of(operand)) is None:
            return operand.clone()
        step.operands.append((operand, version))
        return operand

    values, weight, bias = (None if each is None else kept(each) for each in (hidden.plain(), weight, bias))
    device = hidden.device.type
    autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    return Logits.of(Product(values, weight, bias, autocast), step, product_type(hidden), hidden.device)


class Logits(torch.Tensor):  # type: ignore[misc]
    """Stands for its `source`, which is a Product, a tensor that has yet to be widened, or the logits.

    For the first two it holds NaNs that take no memory, so nothing can read them by mistake and seem right.
    """

    source: Any
    step: Step
    has_values: bool
    node: Any  # its grad_fn when it got its source
    writes: int

    @staticmethod
    def of(source: Any, step: Step, dtype: Any, device: Any) -> "Logits":
        values = source
        if isinstance(source, Product):
            # They need a gradient, so that an autograd function or a hook that would act on it is met.
            values = _nans(source.shape, dtype, device).requires_grad_(step.has_grad)
        elif source.dtype != dtype:
            values = _Widening.apply(source, dtype)
        logits: Logits = values.as_subclass(Logits)
        logits.source, logits.step, logits.has_values = source, step, values is source
        logits.node, logits.writes = logits.grad_fn, step.writes
        return logits

    def formed(self) -> Any:
        """The values, or None for a Product. It is the same tensor each time, so that its hooks are met."""
        if isinstance(self.source, Product):
            return None
        self.source = self.current_source().to(self.dtype)
        return self.source

    def current_source(self) -> Any:
        if not self.has_values and self.writes != self.step.writes:
            raise self.step.refuse("reads logits that another view of them has changed in place")
        if self.has_values and self.grad_fn is not self.node:  # an autograd function has returned it
            self.source, self.node = _plain(self), self.grad_fn
        return self.source

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs, found = _name_of(function), kwargs or {}, []
        if name in _FACTS:
            return super().__torch_function__(function, types, args, kwargs)
        replaced((args, kwargs), Logits, lambda logits: found.append(logits) or logits)  # type: ignore[func-returns-value]
        logits, step = found[0], found[0].step
        if name == private.VIEW_BASE and isinstance(logits.source, Product):  # FSDP asks
            return None
        # Inside an autograd function, grad mode is off, and the function's own backward would be lost.
        is_followed = torch.is_grad_enabled() == step.has_grad
        if name in ("mul", "add") and len(args) == 2 and args[1] is logits:
            args = args[::-1]
        if is_followed and len(found) == 1 and args and args[0] is logits:
            result = logits._followed(name, function, args[1:], kwargs)
            if result is not None:
                return result
        if any(isinstance(each.source, Product) for each in found):
            raise step.refuse(f"applies {name} to its logits, and softly cannot do that without forming them")
        args, kwargs = replaced((args, kwargs), Logits, Logits.formed)
        result = function(*args, **kwargs)
        step.writes += _is_in_place(name)
        has_classes = (
            torch.is_tensor(result)
            and result.is_floating_point()
            and (name in _PERMUTATIONS or logits.shape[-1:] == result.shape[-1:])
        )
        return Logits.of(result, step, result.dtype, result.device) if has_classes else result

    def _followed(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        """The result of an operation that needs no values, or else None."""
        source, step, dtype, device = self.current_source(), self.step, self.dtype, self.device
        is_product = isinstance(source, Product)
        if function is torch.nn.functional.cross_entropy:
            return self._loss(*args, **kwargs)
        if name == "register_hook" and is_product and _is_fsdps(*args, **kwargs):
            step.gradient_hooks.append(*args, **kwargs)
            return self
        if name in _CASTS:
            probe = function(torch.empty((1,) * self.dim(), dtype=dtype, device=device), *args, **kwargs)
            if not torch.is_tensor(probe) or not probe.is_floating_point():
                return None
            if not is_product and (
                probe.device != device
                or probe.dtype not in (dtype, torch.float32)
                or name == "contiguous"
                or dtype == torch.float64
            ):
                return None
            dtype, device = probe.dtype, probe.device
        elif name in _RESHAPES and not any(isinstance(each, torch.dtype) for each in args):
            shape = function(torch.empty(self.shape, device="meta"), *args, **kwargs).shape
            source = source.reshaped(shape) if is_product else source.reshape(shape)
        elif is_product and name.removesuffix("_" * _is_in_place(name)) in OPERATIONS and not kwargs:
            source = OPERATIONS[name.removesuffix("_" * _is_in_place(name))](source, *args)
            step.writes += _is_in_place(name)
        else:
            return None
        return None if source is None else Logits.of(source, step, dtype, device)

    def _loss(
        self, target: Any, weight: Any = None, size_average: Any = None, reduce: Any = None, **options: Any
    ) -> Any:
        source, step = self.current_source(), self.step
        is_product = isinstance(source, Product)
        if (
            target.is_floating_point()
            or (size_average, reduce) != (None, None)
            or (is_product and self.dim() != 2)
        ):
            return None
        if step.label_smoothing and options["label_smoothing"]:
            raise step.refuse("smooths its labels itself", "patch it without label_smoothing")
        options |= {
            "label_smoothing": step.label_smoothing or options["label_smoothing"],
            "z_loss": step.z_loss,
        }
        target = target.long() if target.dtype == torch.uint8 else target
        if is_product:
            if any(private.version_of(operand) != version for operand, version in step.operands):
                raise step.refuse("changes its head's input or weights in place before its loss")
            loss = source.cross_entropy(target, weight, **options)
        else:
            loss = softly.cross_entropy(source, target, min(1, source.dim() - 1), weight=weight, **options)
        for hook in step.gradient_hooks if loss.requires_grad else ():
            loss.register_hook(hook)
        step.has_loss = True
        return loss.to(self.device, torch.promote_types(self.dtype, loss.dtype))


class _Widening(torch.autograd.Function):  # type: ignore[misc]
    """Stands for a wider copy that is not made, and hands on any gradient that reaches it."""

    @staticmethod
    def forward(ctx: Any, values: Any, dtype: Any) -> Any:
        return _nans(values.shape, dtype, values.device)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, None]:
        return gradient, None


private.hide_from_compiler(Hidden, Logits)


def replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """`value` with each instance of `kind` replaced, in its lists, tuples and dicts too."""
    if isinstance(value, kind):
        return replace(value)
    if type(value) in (list, tuple):
        return type(value)(replaced(item, kind, replace) for item in value)
    if type(value) is dict:
        return {key: replaced(item, kind, replace) for key, item in value.items()}
    return value


def _plain(tensor: Any) -> Any:
    return torch.Tensor.as_subclass(tensor, torch.Tensor)


def _nans(shape: Any, dtype: Any, device: Any) -> Any:
    return torch.full((), math.nan, dtype=dtype, device=device).expand(shape).detach()


def _name_of(function: Any) -> str:
    """A property comes as its getter."""
    name = getattr(function, "__name__", repr(function))
    return str(getattr(function.__self__, "__name__", name) if name == "__get__" else name)


def _is_in_place(name: str) -> bool:
    return name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def _is_fsdps(hook: Any) -> bool:
    """FSDP only needs to hear that backward has reached a module, and the loss can tell it that."""
    return str(getattr(hook, "func", hook).__module__).startswith("torch.distributed.fsdp")
