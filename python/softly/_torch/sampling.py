"""PyTorch's rules for the sampler, which has no gradient, and must never repeat a draw by accident."""

from typing import Any

import torch

from softly._ops.op import Call
from softly._ops.sampling import SAMPLE, SAMPLE_DETAILS, SETTINGS, VERIFY_DRAFT, is_fresh, is_greedy
from softly._torch import private
from softly._torch.route import is_traced, register
from softly._torch.rules import Rules

_INT32 = torch.iinfo(torch.int32)


class _Sample(Rules):
    def prepared(self, call: Call) -> Call:
        """A program's fresh draws take their step from a random operation, which no compiler merges."""
        is_compiled = torch.compiler.is_dynamo_compiling()
        if not (is_compiled or is_traced()):
            return call
        if is_fresh(call) and not private.is_transforming():
            return {**call, "seed": 0, "step": torch.randint(2**63 - 1, (), device=call["logits"].device)}
        is_guarded = is_compiled and not private.is_exporting()
        if not (is_guarded or is_fresh(call) or _can_vary(call) or is_greedy(call)):
            raise TypeError(
                "logits is being traced, and every run would repeat one draw; make step or uniform a tensor"
            )
        return call

    def for_operator(self, call: Call) -> Call:
        for name in call:
            if name not in SETTINGS and name not in self.op.required:
                raise TypeError(
                    f"unexpected keyword argument {name!r}; help(softly.sample) lists the settings"
                )
        # vmap runs a call once if none of its tensors is mapped, which would give every sample one draw.
        if is_fresh(call) and private.is_transforming():
            raise ValueError("seed is None; inside torch.func and vmap, give seed and step, or uniform")
        if torch.is_tensor(out := call.get("out")):
            _check_out(out, call)
        return {**call, "seed": _signed(call.get("seed")), "step": _signed(call.get("step"))}

    def copied(self, result: Any, out: Any) -> Any:
        return out.copy_(result.reshape(out.shape))


def _can_vary(call: Call) -> bool:
    return any(torch.is_tensor(call.get(name)) for name in ("step", "uniform"))


def _signed(bits: Any) -> Any:
    """An operator's integers are int64."""
    return bits - 2**64 if isinstance(bits, int) and 2**63 <= bits < 2**64 else bits


def _check_out(out: Any, call: Call) -> None:
    """The operator never sees it, and a copy would convert its type and its device."""
    logits, invalid = call["logits"], call.get("invalid_token") or 0
    if out.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"out has dtype {out.dtype}; it must be int32 or int64")
    if out.device != logits.device or out.shape not in (logits.shape[:-1], (*logits.shape[:-1], 1)):
        raise ValueError(
            "out must be on the logits' device, in their shape with no last axis or one of extent 1"
        )
    if out.dtype == torch.int32 and not _INT32.min <= invalid <= _INT32.max:
        raise ValueError(f"invalid_token is {invalid}; it must fit in out's type, int32")


register(_Sample(SAMPLE), "sample")
register(
    _Sample(SAMPLE_DETAILS),
    "sample_details",
    "(Tensor tokens, Tensor logprob, Tensor rank, Tensor top_tokens, Tensor top_logprobs, Tensor probs)",
)
register(_Sample(VERIFY_DRAFT), "verify_draft", "(Tensor tokens, Tensor count)")
