"""PyTorch's rules for the operations on segments."""

from collections.abc import Collection
from typing import Any

import torch

from softly._ops.op import Call
from softly._ops.segments import GROUP_SEGMENTS, SEGMENT, SEGMENT_BY_INDEX, count_of
from softly._torch.route import register, route
from softly._torch.rules import Batch, GradientRules, Results, Rules


def _index_of(call: Call) -> Any:
    """Each item's segment. An item that has none gets a spare one after the last."""
    if "index" in call:
        return call["index"].long().where(call["index"] >= 0, count_of(call)).clamp(max=count_of(call))
    items, offsets, order = len(call["x"]), call["offsets"], call["order"]
    positions = torch.arange(items, device=offsets.device)
    index = (torch.searchsorted(offsets.contiguous(), positions, right=True) - 1).clamp(min=0)
    if order is None:
        return index
    return torch.zeros_like(index).index_put((order.clamp(0, max(items - 1, 0)),), index)


class _Segment(GradientRules):
    """One op is both an operation and, given an `upstream`, its gradient."""

    differentiable = ("x", "upstream")

    def saved(self, call: Call, results: Results) -> Call:
        reads_result = call["upstream"] is None and call["operation"] != "logsumexp"
        return {**call, "x": results[0]} if reads_result else call.copy()

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        if saved["upstream"] is not None:
            return super().gradients(saved, upstreams, wanted)
        return {"x": route(self.op, {**saved, "upstream": upstreams[0]})[0]}

    def batched(self, batch: Batch) -> Results | None:
        """Samples that share their segments are further heads."""
        if batch.rank("x") == 0 or any(name not in self.differentiable for name in batch.mapped):
            return None
        arrays = {
            name: batch.each(name).movedim(0, 1)
            for name in self.differentiable
            if batch.call[name] is not None
        }
        return (batch.run(batch.call | arrays)[0].movedim(1, 0),)

    def composed(self, call: Call) -> Results:
        x, upstream, index = call["x"], call["upstream"], _index_of(call)
        if call["operation"] == "logsumexp":
            [p] = route(self.op, {**call, "operation": "softmax", "upstream": None})
            return (p * torch.cat([upstream, upstream.new_zeros((1, *x.shape[1:]))])[index],)
        y, dy = (tensor.to(torch.promote_types(x.dtype, torch.float32)) for tensor in (x, upstream))
        is_softmax = call["operation"] == "softmax"
        terms = y * dy if is_softmax else dy
        total = terms.new_zeros((count_of(call) + 1, *y.shape[1:])).index_add(0, index, terms)[index]
        return ((y * (dy - total) if is_softmax else dy - y.exp() * total).to(x.dtype),)


register(_Segment(SEGMENT), "segment")
register(_Segment(SEGMENT_BY_INDEX), "segment_by_index")
register(Rules(GROUP_SEGMENTS), "group_segments", "(Tensor, Tensor)")
