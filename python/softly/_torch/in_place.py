"""Decides when cross_entropy may overwrite a tensor of logits with its gradient: at once, later or never."""

from collections.abc import Collection
from typing import Any, ClassVar

import torch

from softly import _core
from softly._ops.losses import CROSS_ENTROPY, CROSS_ENTROPY_GRADIENT, RESCALE_GRADIENT
from softly._ops.op import Call
from softly._torch import private, route
from softly._torch.losses import CrossEntropy
from softly._torch.rules import Results


class _InForward(CrossEntropy):
    """The loss writes the gradient in the same reading, and backward only corrects its scale."""

    for_gradient: ClassVar[Call] = {}

    def saved(self, call: Call, results: Results) -> Call:
        return {
            "logits": call["logits"].detach(),
            "axis": call["axis"],
            "gradient_scale": call["gradient_scale"],
        }

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        if torch.is_grad_enabled():
            raise ValueError("create_graph is True; with inplace_gradient=True there is no second derivative")
        _core.run(RESCALE_GRADIENT, {**saved, "loss_gradient": upstreams[0]})
        return {"logits": saved["logits"]}


class _InBackward(CrossEntropy):
    """The gradient is written over the logits once its scale is known."""

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        call = {**saved, "loss_gradient": upstreams[0]}
        if torch.is_grad_enabled() or _core.is_intercepted(route.tensors_of(call)):
            return super().gradients(saved, upstreams, wanted)
        return {"logits": _core.run(CROSS_ENTROPY_GRADIENT, {**call, "out": saved["logits"].detach()})[0]}


_IN_FORWARD, _IN_BACKWARD = _InForward(CROSS_ENTROPY), _InBackward(CROSS_ENTROPY)


def cross_entropy(call: Call, gradient_scale: Any) -> Results:
    """The results of a call with `inplace_gradient=True`. It must not be traced by torch.compile."""
    logits = call["logits"]
    at_once = {**call, "gradient_scale": 1.0 if gradient_scale is None else gradient_scale}
    tensors = route.tensors_of(at_once)
    is_intercepted = _core.is_intercepted(tensors)
    if route.is_recorded(_IN_FORWARD, tensors) or (is_intercepted and route.has_tangents(tensors)):
        if not is_intercepted and private.is_needed_by_no_node(logits):
            # Without its loss scale, most of a float16 gradient would round to 0.
            if logits.dtype == torch.float16 and gradient_scale is None:
                return route.record(CROSS_ENTROPY, call, tensors, _IN_BACKWARD)
            return route.record(CROSS_ENTROPY, at_once, tensors, _IN_FORWARD)
    elif torch.is_grad_enabled():
        # No backward can follow, so the caller will read the gradient from the logits, as from a NumPy array.
        if route.needs_operator(tensors) or private.hooks_saved_tensors():
            raise TypeError(
                "logits needs no gradient, and is being traced, transformed, checkpointed or offloaded; "
                "inplace_gradient=True can overwrite it only outside of that"
            )
        return _core.run(CROSS_ENTROPY, at_once)
    route.check(CROSS_ENTROPY, at_once)
    return (route.eager if "state" in call else route.route)(CROSS_ENTROPY, call)
