"""PyTorch's rules for the KL and JS divergences."""

import math
from collections.abc import Collection
from typing import Any, ClassVar

import torch

import softly
from softly._ops.divergences import DEEPEST_LOG, DIVERGENCE, DIVERGENCE_GRADIENT
from softly._ops.op import Call
from softly._torch.reductions import given_divisors, is_well_reduced, sums_of
from softly._torch.route import register, route
from softly._torch.rules import Batch, GradientRules, Results, Rules


class _Divergence(Rules):
    differentiable = ("p", "q")
    differentiable_results = 1
    for_gradient: ClassVar[Call] = {"wants_state": True}

    def saved(self, call: Call, results: Results) -> Call:
        return {**call, "state": results[1]}

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        saved |= {"value_gradient": upstreams[0], "of_p": "p" in wanted, "of_q": "q" in wanted}
        return dict(zip("pq", route(DIVERGENCE_GRADIENT, saved), strict=True))

    def batched(self, batch: Batch) -> Results | None:
        call = _unreduced(batch)
        if call is None:
            return None
        values, state = batch.run(call)
        if batch.call["reduction"] != "none":
            values = (sums_of(values.double()) / _divisors(batch, call)).to(values.dtype)
        return values, state


class _Gradient(GradientRules):
    differentiable = ("p", "q", "value_gradient")
    differentiable_results = 2

    def batched(self, batch: Batch) -> Results | None:
        call = _unreduced(batch)
        if call is None:
            return None
        rank = batch.rank("p")
        upstream = batch.per_row("value_gradient", rank)
        if batch.call["reduction"] != "none":
            upstream = (sums_of(upstream.double()) / _divisors(batch, call)).view(-1, *[1] * rank)
        return batch.run({**call, "state": batch.each("state"), "value_gradient": upstream})

    def composed(self, call: Call) -> Results:
        axis, counted = call["axis"], _counted(call).unsqueeze(-1)
        working = torch.promote_types(call["p"].dtype, torch.float32)
        temperature = _on_rows(
            torch.as_tensor(call["temperature"], dtype=working, device=counted.device), call
        )
        inverse = 1 / temperature.unsqueeze(-1).where(counted, 1)
        logs = [
            softly.log_softmax(
                torch.atleast_1d(call[side]).movedim(axis, -1).to(working).where(counted, 0), scale=inverse
            )
            for side in "pq"
        ]
        p, q = (each.exp() for each in logs)
        if call["kind"] == "kl":
            gradients = _centred(p, (logs[0] - logs[1].where(p > 0, 0)).where(p > 0, 0)), q - p
        else:
            shares = call["beta"], 1 - call["beta"]
            logs = [each.clamp(DEEPEST_LOG) for each in logs]
            mixture = torch.logaddexp(logs[0] + math.log(shares[0]), logs[1] + math.log(shares[1]))
            gradients = shares[0] * _centred(p, logs[0] - mixture), shares[1] * _centred(q, logs[1] - mixture)

        upstream = call["value_gradient"].to(working)
        if call["reduction"] == "none":
            upstream = _on_rows(upstream, call).unsqueeze(-1)
        else:
            upstream = upstream / divisors_of(call, counted[None])[0].to(working)
        factor = upstream.where(counted, 0) * inverse
        return tuple(
            (gradient * factor).movedim(-1, axis).reshape(call["p"].shape).to(call["p"].dtype)
            for gradient in gradients
        )


def divisors_of(call: Call, counted: Any) -> Any:
    """What each sample's sum is divided by, in float64. `counted` has each sample's flag for each row."""
    divisor = call["divisor"]
    given = given_divisors(call, divisor.reshape(-1) if torch.is_tensor(divisor) else divisor, counted)
    return sums_of(counted).double() if given is None else given


def _centred(probabilities: Any, values: Any) -> Any:
    """The gradient, through a softmax, of the values' mean."""
    return probabilities * (values - (probabilities * values).sum(-1, keepdim=True))


def _on_rows(each_row: Any, call: Call) -> Any:
    """An array that broadcasts against the rows, in their shape."""
    rows = torch.atleast_1d(call["p"]).movedim(call["axis"], -1).shape[:-1]
    return (each_row.squeeze(call["axis"]) if each_row.dim() > len(rows) else each_row).expand(rows)


def _counted(call: Call) -> Any:
    given = call["counted"]
    return _on_rows(call["p"].new_ones((), dtype=torch.bool) if given is None else given, call)


def _divisors(batch: Batch, unreduced: Call) -> Any:
    return divisors_of({**batch.call, "divisor": batch.each("divisor")}, _counted(unreduced))


def _unreduced(batch: Batch) -> Call | None:
    """The call that gives every sample's rows their values. None if it would hide a bad call."""
    rank = batch.rank("p")
    if not is_well_reduced(batch, rank):
        return None
    arrays = {side: batch.each(side) for side in "pq"}
    arrays |= {name: batch.per_row(name, rank) for name in ("temperature", "counted")}
    return {
        **batch.call,
        **arrays,
        "axis": batch.call["axis"] % rank + 1,
        "reduction": "none",
        "divisor": None,
    }


register(_Divergence(DIVERGENCE), "divergence", "(Tensor value, Tensor state)")
register(_Gradient(DIVERGENCE_GRADIENT), "divergence_gradient", "(Tensor, Tensor)")
