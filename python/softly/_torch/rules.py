"""What a family tells PyTorch's route about each of its ops."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, NamedTuple

import torch

from softly._ops.op import Call, Op, Result
from softly._torch import private

Results = tuple[Any, ...]


class Batch(NamedTuple):
    """The samples of a vmap. The tensors that `mapped` names have them along a first axis.

    `run` runs the op on a call of all samples, in whatever way the transforms around this one need.
    """

    call: Call
    size: int
    mapped: Collection[str]
    run: Callable[[Call], Results]

    def rank(self, name: str) -> int:
        """That of one sample's tensor."""
        return int(self.call[name].dim()) - (name in self.mapped)

    def each(self, name: str) -> Any:
        """The tensor with a first axis of samples, even if they share it. Anything else stays as it is."""
        value = self.call.get(name)
        if name in self.mapped or not isinstance(value, torch.Tensor):
            return value
        return value.expand(self.size, *value.shape)

    def lined_up(self, name: str, rank: int) -> Any:
        """The same, for a tensor that broadcasts against samples of `rank` axes from their last."""
        return self.each(name)[(slice(None), *[None] * (rank - self.rank(name)))]

    def per_row(self, name: str, rank: int) -> Any:
        """The same, for a number or a tensor that has a value for each row of such samples."""
        is_scalar = isinstance(self.call.get(name), torch.Tensor) and self.rank(name) == 0
        return self.lined_up(name, rank) if is_scalar else self.each(name)


class Rules:
    """These suit an op that has no gradient. Values always come from the op itself, on every route."""

    # The arguments that have a gradient.
    differentiable: tuple[str, ...] = ()
    # What a call must also ask for if a gradient may follow. The operator always does.
    for_gradient: ClassVar[Call] = {}
    # How many of the results have a gradient, from the first.
    differentiable_results = 0

    def __init__(self, op: Op) -> None:
        self.op = op
        self.operator: Any = None

    def prepared(self, call: Call) -> Call:
        """The call as PyTorch's modes, such as autocast, would have it."""
        return call

    def for_operator(self, call: Call) -> Call:
        """The same call, with its arguments in the types that the operator declares."""
        return call

    def operator_results(self, call: Call) -> dict[str, Result | None]:
        """The results as the operator makes them. The call's extents may be symbols."""
        return self.op.results(call)

    def copied(self, result: Any, out: Any) -> Any:
        """An operator writes to no argument, so the caller's `out` gets a copy of its result."""
        if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
            described = [
                f"{each.dtype} of shape {list(each.shape)} on {each.device}" for each in (out, result)
            ]
            raise ValueError(f"out is {described[0]}; it must be {described[1]}")
        return out.copy_(result)

    def saved(self, call: Call, results: Results) -> Call:
        """What `gradients` needs, in a new dict."""
        return {}

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        """Those of the `wanted` arguments, from the results' gradients. Some of those may be None.

        `saved` is a copy, which this may change.
        """
        return {}

    def tangents(self, call: Call, results: Results, moving: Call) -> Results:
        """Forward mode: the results' tangents, from the `moving` arguments'. It transposes `gradients`."""
        count = self.differentiable_results
        if count == 0:
            return (None,) * len(results)

        def gradients(*upstreams: Any) -> Results:
            found = self.gradients(self.saved(call | {"keeps_all": True}, results), upstreams, list(moving))
            return tuple(found[name] for name in moving)

        zeros = [torch.zeros_like(result) for result in results[:count]]
        found = _vjp(gradients, zeros, list(moving.values()))
        return (*found, *[None] * (len(results) - count))

    def batched(self, batch: Batch) -> Results | None:
        """The results of all samples from one call, along a first axis. None runs them one by one."""
        return None


class GradientRules(Rules):
    """For an op that is a gradient. Its own is that of the same formula in PyTorch's operations."""

    differentiable_results = 1

    def composed(self, call: Call) -> Results:
        """The op's results, from operations that have gradients."""
        raise NotImplementedError

    def saved(self, call: Call, results: Results) -> Call:
        return self.op.with_defaults(call)

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        # The operator gives an empty tensor for a result that it did not make.
        made = list(self.op.results(saved).values())
        used = [place for place, upstream in enumerate(upstreams) if upstream is not None and made[place]]

        def formula(*tensors: Any) -> Results:
            results = self.composed({**saved, **dict(zip(wanted, tensors, strict=True))})
            return tuple(results[place] for place in used)

        tensors = [saved[name] for name in wanted]
        return dict(zip(wanted, _vjp(formula, tensors, [upstreams[place] for place in used]), strict=True))


def _vjp(function: Callable[..., Results], tensors: Sequence[Any], upstreams: Sequence[Any]) -> Any:
    """torch.func refuses to run under saved-tensor hooks, and autograd cannot see through its levels."""
    if private.is_transforming() or not private.hooks_saved_tensors():
        return torch.func.vjp(function, *tensors)[1](tuple(upstreams))
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        tensors = [tensor.view_as(tensor) for tensor in tensors]  # so that their hooks do not run twice
        total = sum((a * b).sum() for a, b in zip(function(*tensors), upstreams, strict=True))
        return torch.autograd.grad(total, tensors, create_graph=again, allow_unused=True)
