"""Draws a token from each row of logits, and verifies a draft model's."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict

from softly._backends import Backend
from softly._frameworks import Array, array_beside, holds_integers
from softly._ops.op import Call, Probe, run
from softly._ops.sampling import SAMPLE, SAMPLE_DETAILS, VERIFY_DRAFT

if sys.version_info >= (3, 11):
    from typing import Unpack
elif TYPE_CHECKING:
    from typing_extensions import Unpack


class _Settings(TypedDict, total=False):
    """The keywords that all three functions take. The library holds their defaults."""

    temperature: float | Array | None
    top_k: int | Array | None
    top_p: float | Array | None
    min_p: float | Array | None
    filter_temperature: float | Array | None
    bias: Array | None
    bias_ids: Array | None
    bias_values: Array | None
    allowed: Array | None
    prompt: Array | None
    history: Array | None
    repetition_penalty: float | Array | None
    frequency_penalty: float | Array | None
    presence_penalty: float | Array | None
    uniform: float | Array | None
    seed: int | Array | None
    step: int | Array | None
    row: Array | None
    invalid_token: int | None
    backend: Backend | None


_REALS = {
    *("temperature", "top_p", "min_p", "filter_temperature", "bias", "bias_values", "uniform"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
}


def _converted(logits: Array, settings: _Settings) -> Call:
    """Lists become arrays, and integers become reals where those are wanted."""
    call = dict(settings)
    for name, value in call.items():
        if isinstance(value, float | int) or not hasattr(value, "__len__"):
            continue
        if isinstance(value, list) and value:
            are_real = name in _REALS and not _holds_flags(value)
            call[name] = array_beside(logits.array if isinstance(logits, Probe) else logits, value, are_real)
        elif name in _REALS and holds_integers(value):
            call[name] = array_beside(value, value, True)
    return call


def _holds_flags(value: object) -> bool:
    return _holds_flags(value[0]) if isinstance(value, list) and value else isinstance(value, bool)


class SampleDetails(NamedTuple):
    """What `sample_details` gives. A row without a valid token has NaN, a rank of -1 and top tokens of -1.

    Attributes:
        tokens: What `sample` gives.
        logprob: Each token's log-probability, in float32.
        rank: Each token's rank. The likeliest has 1.
        top_tokens: [rows..., top_n], the first tokens in rank.
        top_logprobs: Their log-probabilities, in float32.
        probs: The distribution that was drawn from, in float32 and the logits' shape. None unless asked for.
    """

    tokens: Array
    logprob: Array
    rank: Array
    top_tokens: Array
    top_logprobs: Array
    probs: Array | None


class VerifiedDraft(NamedTuple):
    """What `verify_draft` gives.

    Attributes:
        tokens: [requests..., k + 1], the accepted drafts, one more token, and then -1.
        count: How many tokens each request got, from 1 to k + 1.
    """

    tokens: Array
    count: Array


def sample(logits: Array, *, out: Array | None = None, **settings: Unpack[_Settings]) -> Array:
    """Draw a token from each row along the last axis of `logits`, on the CPU or a CUDA GPU.

    The settings act in the order below. Each number but `invalid_token` is per row: one for all rows, or an
    array that broadcasts against them. Arrays are of the logits' framework, and on their device, or else
    lists. None gives any setting its default.

    Args:
        logits: A NumPy, PyTorch, CuPy or JAX array of float16, bfloat16 or float32, with any strides.
        out: Where to write the tokens: int32 or int64, with the last axis dropped or of extent 1.
        bias: An array that is added to the logits. It broadcasts to them.
        bias_ids: Token ids along the last axis, for all rows or for each.
        bias_values: What is added to each of those tokens, in an array of the same shape.
        prompt: Token ids along the last axis, for all rows or for each. What is not an id is padding.
        history: The same, for the tokens generated so far.
        repetition_penalty: For each token in `prompt` or `history`, divides a positive logit and multiplies a
            negative one. Default 1.
        frequency_penalty: A token loses this times its count in `history`. Default 0.
        presence_penalty: A token in `history` loses this. Default 0.
        allowed: Booleans that broadcast to the logits, or int32 words in which token j is bit j % 32 of word
            j // 32. No other token is drawn.
        temperature: Divides the logits. 0 takes the likeliest token. Default 1.
        top_k: Keeps exactly so many of the likeliest tokens. Default 0, for all.
        top_p: Then keeps the fewest of them that hold this share of their probability. Default 1.
        min_p: Then keeps those with at least this share of the largest probability. Default 0.
        filter_temperature: The temperature that `top_p` and `min_p` see, by default `temperature`. At 1
            the filters come before the temperature, as in llama.cpp.
        uniform: The caller's own random number in [0, 1].
        seed: In place of `uniform`, an integer in [-2**63, 2**64), or a JAX key. With neither, draws are
            fresh, and those from PyTorch tensors follow `torch.manual_seed`.
        step: Goes with `seed`, and has its range. Each step gives new draws. Under CUDA graph capture,
            it or `uniform` must be an array. Beside a JAX key it is 0 by default.
        row: An array of each row's number among those that share its seed, so that a part of a batch draws
            what the whole would. By default the rows are counted from 0.
        invalid_token: For a row with a NaN, nothing allowed, or a bad value in a per-row array. Default -1.
        backend: As for `softmax`.

    Returns:
        `out` if given, or else a new int64 array of the same kind as `logits`, without the last axis. JAX
        gives int32 unless its 64-bit types are enabled. The result has no gradient.
    """
    return run(SAMPLE, (logits, out), _converted(logits, settings))[0]


def sample_details(
    logits: Array,
    *,
    top_n: int = 0,
    probs: bool = False,
    logprobs: Literal["raw", "tempered", "filtered"] = "raw",
    out: Array | None = None,
    **settings: Unpack[_Settings],
) -> SampleDetails:
    """Draw the tokens that `sample` would, and say how likely they and their rivals were.

    Args:
        top_n: How many of the likeliest tokens to list: at most 1,024, and at most a row's length.
        probs: Whether to give the distribution that was drawn from.
        logprobs: The distribution that log-probabilities, ranks and top tokens describe. "raw" is that of the
            untouched logits, "tempered" follows `temperature`, and "filtered" follows `min_p`.

    The other arguments are those of `sample`.
    """
    tokens, logprob, rank, top_tokens, top_logprobs, chances = run(
        SAMPLE_DETAILS, (logits, out, top_n, probs, logprobs), _converted(logits, settings)
    )
    return SampleDetails(tokens, logprob, rank, top_tokens, top_logprobs, chances if probs else None)


def verify_draft(
    logits: Array, draft_tokens: Array, draft_logits: Array | None = None, **settings: Unpack[_Settings]
) -> VerifiedDraft:
    """Accept the first few of each request's k draft tokens, and draw one more.

    Args:
        logits: [requests..., k + 1, tokens], the target model's, before each draft and after the last.
        draft_tokens: [requests..., k]. A negative one ends its request's draft.
        draft_logits: [requests..., k, tokens], from which the drafts were drawn under the same settings. They
            are then verified by rejection sampling. Otherwise a draft is accepted if `sample` would draw it.

    The other arguments are those of `sample`, but for `uniform`. Per-row settings and tables of ids are per
    request, and `bias` and `allowed` have one axis or the logits' rank. Position j takes `step` + j, and its
    history includes the drafts before it.
    """
    return VerifiedDraft(
        *run(VERIFY_DRAFT, (logits, draft_tokens, draft_logits), _converted(logits, settings))
    )
