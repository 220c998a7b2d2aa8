"""What a request adds to its filters, as softly's keywords and as PyTorch code."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.families.sampling.suites import BIAS, LOGPROBS, MASK, PENALTIES, Sampling
from bench.harness.arrays import as_tensor

_REPETITION, _FREQUENCY, _TOP_N = 1.1, 0.25, 5


def arrays_for(work: Sampling) -> dict[str, NDArray[Any]]:
    """Each row has its own. The ids are spread over the whole vocabulary, and the mask allows half of it."""
    random, (rows, tokens) = np.random.default_rng(2), work.shape
    if work.extra == MASK:
        return {"allowed": random.integers(-(2**31), 2**31, (rows, math.ceil(tokens / 32)), np.int32)}
    if work.extra == PENALTIES:
        return {"history": random.integers(tokens, size=(rows, 2048))}
    if work.extra == BIAS:
        ids = random.integers(tokens, size=(rows, 300))
        return {"bias_ids": ids, "bias_values": random.standard_normal(ids.shape, np.float32)}
    return {}


def keywords(work: Sampling, arrays: Mapping[str, Any]) -> dict[str, Any]:
    penalties = {"repetition_penalty": _REPETITION, "frequency_penalty": _FREQUENCY}
    numbers: dict[str, Mapping[str, Any]] = {PENALTIES: penalties, LOGPROBS: {"top_n": _TOP_N}}
    return {**arrays, **numbers.get(work.extra, {})}


def adjusted(logits: Any, arrays: Mapping[str, Any]) -> Any:
    """A tensor's z, in float32."""
    z, arrays = logits.float(), {name: as_tensor(array) for name, array in arrays.items()}
    if "allowed" in arrays:
        words = arrays["allowed"]
        bits = words[:, :, None] >> words.new_ones(32).cumsum(0, dtype=words.dtype) - 1 & 1
        return z.where(bits.flatten(1)[:, : z.shape[1]] != 0, -math.inf)
    if "history" in arrays:
        ids = arrays["history"]
        seen = z.gather(1, ids)
        z = z.scatter(1, ids, (seen / _REPETITION).where(seen > 0, seen * _REPETITION))
        return z.scatter_add_(1, ids, seen.new_full(ids.shape, -_FREQUENCY))
    return z.scatter_add(1, arrays["bias_ids"], arrays["bias_values"]) if "bias_ids" in arrays else z


def around(
    work: Sampling, arrays: Mapping[str, Any], draw: Callable[[Any, Any], Any]
) -> Callable[[Any, Any], Any]:
    """A peer's draw with the workload's extra."""

    def whole(logits: Any, uniforms: Any) -> Any:
        z = adjusted(logits, arrays)
        tokens = draw(z, uniforms)
        return (tokens, z.log_softmax(1).topk(_TOP_N)) if work.extra == LOGPROBS else tokens

    return whole
