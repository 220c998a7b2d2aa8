"""PyTorch's rules for cross_entropy and token_stats."""

import math
from collections.abc import Collection
from typing import Any, ClassVar

import torch

import softly
from softly._frameworks import scaled
from softly._ops.losses import CROSS_ENTROPY, CROSS_ENTROPY_GRADIENT, TOKEN_STATS, TOKEN_STATS_GRADIENT
from softly._ops.op import Call, Result
from softly._torch.reductions import given_divisors, is_well_reduced, sums_of
from softly._torch.route import as_changing, register, route
from softly._torch.rules import Batch, GradientRules, Results, Rules
from softly._torch.softmax import softcap_slope

_UPSTREAMS = ("logprob_gradient", "entropy_gradient", "logsumexp_gradient")


class _Loss(Rules):
    """The last result is each row's state, where it saves the gradient time."""

    differentiable = ("logits",)
    for_gradient: ClassVar[Call] = {"wants_state": True}

    def operator_results(self, call: Call) -> dict[str, Result | None]:
        """PyTorch guards on whether a tensor is empty. An exported program cannot be compiled again for the
        other side of the limit, so it is told that only the running operator knows the state's length."""
        results = self.op.results({**call, "wants_state": "or empty"})
        state: Any = results["state"]
        if isinstance(state.shape[-1], torch.SymInt) and torch.compiler.is_exporting():
            length = torch.library.get_ctx().new_dynamic_size()
            results["state"] = state._replace(shape=(*state.shape[:-1], length))
        return results

    def saved(self, call: Call, results: Results) -> Call:
        return {**call, "state": call.get("state", results[-1])}


class CrossEntropy(_Loss):
    differentiable_results = 1

    def prepared(self, call: Call) -> Call:
        if torch.compiler.is_dynamo_compiling() and torch.is_tensor(scale := as_changing(call, "scale")):
            return call | {"logits": scaled(call["logits"], scale), "scale": 1.0}
        return call

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        saved["loss_gradient"] = upstreams[0]
        return {"logits": route(CROSS_ENTROPY_GRADIENT, saved)[0]}

    def batched(self, batch: Batch) -> Results | None:
        call = _unreduced(batch)
        if call is None:
            return None
        losses, state = batch.run(call)
        if batch.call["reduction"] != "none":
            losses = (sums_of(losses.double()) / _divisors(batch)).to(losses.dtype)
        return losses, state


class TokenStats(_Loss):
    differentiable_results = 3

    def gradients(self, saved: Call, upstreams: Results, wanted: Collection[str]) -> Call:
        return {
            "logits": route(TOKEN_STATS_GRADIENT, saved | dict(zip(_UPSTREAMS, upstreams, strict=False)))[0]
        }

    def batched(self, batch: Batch) -> Results | None:
        return _batched_stats(batch)


class _LossGradient(GradientRules):
    def for_operator(self, call: Call) -> Call:
        return call if call["state"] is not None else {**call, "state": call["logits"].new_empty(0)}

    def saved(self, call: Call, results: Results) -> Call:
        if call.get("vocab_size") is not None:
            raise ValueError("create_graph is True; a split vocabulary has no second derivative")
        return super().saved(call, results)


class _CrossEntropyGradient(_LossGradient):
    differentiable = ("logits", "loss_gradient")

    def batched(self, batch: Batch) -> Results | None:
        call = _unreduced(batch)
        if call is None:
            return None
        upstream = batch.per_row("loss_gradient", batch.rank("logits"))
        if batch.call["reduction"] != "none":
            shares = sums_of(upstream.double()) / _divisors(batch)
            upstream = shares.view(-1, *[1] * batch.rank("target")).expand(call["target"].shape)
        return batch.run({**call, "state": batch.each("state"), "loss_gradient": upstream})

    def composed(self, call: Call) -> Results:
        logits = torch.atleast_1d(call["logits"])
        x = logits.movedim(call["axis"], -1).to(torch.promote_types(logits.dtype, torch.float32))
        target, classes = call["target"].reshape(*x.shape[:-1], 1), x.shape[-1]
        counted = target.long() != call["ignore_index"]
        x = x.where(counted, 0)
        options = {"scale": call["scale"], "softcap": call["softcap"]}

        # Each class's log-probability has this share in its row's loss.
        smoothing, is_target = call["label_smoothing"], torch.arange(classes, device=x.device) == target
        shares = is_target.to(x.dtype) * (1 - smoothing) + smoothing / max(classes, 1)
        shares = shares if call["weight"] is None else shares * call["weight"].to(x.dtype)
        level = shares.sum(-1, keepdim=True).where(is_target.any(-1, keepdim=True), math.nan)
        if call["z_loss"] > 0:
            level = level + 2 * call["z_loss"] * softly.logsumexp(x, -1, keepdims=True, **options)

        upstream = call["loss_gradient"].to(x.dtype)
        if call["reduction"] == "none":
            upstream = upstream.reshape(target.shape)
        else:
            upstream = upstream / divisor_of(call).to(x.dtype)
        of_logits = softly.softmax(x, **options) * level.where(counted, 0) - shares
        gradient = _through_cap(of_logits * upstream.where(counted, 0), x, **options)
        return (gradient.movedim(-1, call["axis"]).reshape(call["logits"].shape).to(logits.dtype),)


class _TokenStatsGradient(_LossGradient):
    differentiable = ("logits", *_UPSTREAMS)

    def batched(self, batch: Batch) -> Results | None:
        return _batched_stats(batch)

    def composed(self, call: Call) -> Results:
        logits = torch.atleast_1d(call["logits"])
        x = logits.to(torch.promote_types(logits.dtype, torch.float32))
        rows, classes = x.shape[:-1], x.shape[-1]
        tokens = call["tokens"] if call["tokens"].dim() == x.dim() else call["tokens"].unsqueeze(-1)
        counted = tokens.long() != call["ignore_index"]
        of_logprob, of_entropy, of_logsumexp = (
            x.new_zeros(shape) if call[name] is None else call[name].to(x.dtype).reshape(shape)
            for name, shape in zip(_UPSTREAMS, (tokens.shape, (*rows, 1), (*rows, 1)), strict=True)
        )
        of_logprob = of_logprob.where(counted, 0)

        temperature = torch.as_tensor(call["temperature"], dtype=x.dtype, device=x.device)
        temperature = temperature if temperature.dim() == x.dim() else temperature.unsqueeze(-1)
        is_greedy = (temperature >= 0) & (temperature < 1e-30)
        is_bad = ~is_greedy & ~((temperature > 0) & (temperature <= 1e30))
        is_bad = is_bad | (counted & ((tokens < 0) | (tokens >= classes))).any(-1, keepdim=True)
        is_unused = ~counted.any(-1, keepdim=True) & (of_entropy == 0) & (of_logsumexp == 0)
        # These rows have gradient 0 whatever they hold.
        is_flat = is_greedy | (
            is_unused & (is_bad | ~softly.logsumexp(x.detach(), -1, keepdims=True).isfinite())
        )
        x, temperature = x.where(~is_flat, 0), temperature.where(~is_bad, math.nan).where(~is_flat, 1)

        capped = x
        if (cap := call["softcap"]) is not None:
            capped = x.where(x == -math.inf, cap * torch.tanh(x / cap))
        logprobs = softly.log_softmax(capped, scale=1 / temperature)
        p, logprobs = logprobs.exp(), logprobs.where(logprobs != -math.inf, 0)
        entropy = -(p * logprobs).sum(-1, keepdim=True)
        level = of_logsumexp - of_logprob.sum(-1, keepdim=True) - of_entropy * (logprobs + entropy)
        of_logits = (p * level).scatter_add(-1, tokens.clamp(0, classes - 1).long(), of_logprob)
        gradient = _through_cap(of_logits / temperature, x, 1, cap).where(~is_flat, 0)
        return (gradient.reshape(call["logits"].shape).to(logits.dtype),)


def _through_cap(gradient: Any, x: Any, scale: float, softcap: float | None) -> Any:
    return gradient * scale if softcap is None else gradient * scale * softcap_slope(x, scale, softcap)


def _unreduced(batch: Batch) -> Call | None:
    """The call that gives every sample's rows their losses. None if it would hide a bad call."""
    call, rank = batch.call, batch.rank("logits")
    if not is_well_reduced(batch, rank) or "weight" in batch.mapped:
        return None
    arrays = {name: batch.each(name) for name in ("logits", "target")}
    return {**call, **arrays, "axis": call["axis"] % rank + 1, "reduction": "none", "divisor": None}


def divisor_of(call: Call) -> Any:
    """What a call's sum of losses is divided by, as a float64 tensor with no axes."""
    return _divisors(Batch(call, 1, (), lambda _: ()))[0]


def _divisors(batch: Batch) -> Any:
    """What each sample's sum of losses is divided by, in float64."""
    call, target = batch.call, batch.each("target")
    if (given := given_divisors(call, batch.each("divisor"), target)) is not None:
        return given
    weights = (target.long() != call["ignore_index"]).double()
    if call["weight"] is not None:
        known = target.clamp(0, len(call["weight"]) - 1)
        weights = weights.where((weights == 0) | (known != target), call["weight"].double()[known])
    return sums_of(weights)


def _batched_stats(batch: Batch) -> Results | None:
    rank = batch.rank("logits")
    if rank == 0:
        return None
    arrays = {
        name: batch.each(name) for name in ("logits", "tokens", "state", *_UPSTREAMS) if name in batch.call
    }
    return batch.run({**batch.call, **arrays, "temperature": batch.per_row("temperature", rank)})


register(CrossEntropy(CROSS_ENTROPY), "cross_entropy", "(Tensor loss, Tensor state)")
register(_CrossEntropyGradient(CROSS_ENTROPY_GRADIENT), "cross_entropy_gradient")
register(
    TokenStats(TOKEN_STATS), "token_stats", "(Tensor logprob, Tensor entropy, Tensor logsumexp, Tensor state)"
)
register(_TokenStatsGradient(TOKEN_STATS_GRADIENT), "token_stats_gradient")
