"""A call of every family on JAX arrays, and the same in PyTorch, whose derivatives other tests check."""

from typing import Any, NamedTuple

import numpy as np

import attention_cases
import softly
from attention_cases import SHAPE, reals


class Case(NamedTuple):
    """`function(**arrays)` gives arrays. The first axis of x is the batch, and `moving` have derivatives."""

    function: Any
    arrays: dict
    moving: tuple = ("x",)


def attention(operation, options):
    arrays = {name: value for name, value in options.items() if isinstance(value, np.ndarray)}
    numbers = {name: value for name, value in options.items() if name not in arrays}

    def function(x, **given):
        result = getattr(softly, operation)(x, -1, **numbers, **given)
        return [result.clip(-50)]  # which leaves no infinities

    moving = [name for name in ("bias", "sink", "scale") if name in arrays]
    return Case(function, {"x": reals(*SHAPE, seed=0), **arrays}, ("x", *moving))


def segments(function, **arrays):
    count = {"num_segments": 3} if "index" in arrays else {}
    return Case(lambda x, **given: [function(x, **given, **count)], {"x": reals(4, 2, seed=1), **arrays})


X, IDS = reals(4, 6, 5, seed=2), np.arange(24).reshape(4, 6) % 5
IGNORED = np.where(IDS == 1, -100, IDS)
PAIR = {"x": X, "q": reals(4, 6, 5, seed=3)}
CASES = {
    **{
        f"softmax, {name}": attention("softmax", attention_cases.CASES[name])
        for name in ("plain", "alibi", "all")
    },
    **{
        f"{name}, all": attention(name, attention_cases.CASES["all"]) for name in ("log_softmax", "logsumexp")
    },
    "softmax of two axes": Case(lambda x: [softly.softmax(x, (2, 1))], {"x": X}),
    "logsumexp of a middle axis": Case(
        lambda x, sink: [softly.logsumexp(x, 1, sink=sink)], {"x": X, "sink": X[:1, 0]}, ("x", "sink")
    ),
    "a mean loss": Case(lambda x, target: [softly.cross_entropy(x, target)], {"x": X, "target": IGNORED}),
    "a learned scale of the loss": Case(
        lambda x, target, scale: [softly.cross_entropy(x, target, scale=scale, reduction="sum")],
        {"x": X, "target": IDS, "scale": np.array(1.5)},
        ("x", "scale"),
    ),
    "every option of the loss": Case(
        lambda x, target, weight: [
            softly.cross_entropy(
                x, target, 1, weight=weight, label_smoothing=0.1, z_loss=0.1, scale=-2, softcap=3
            )
        ],
        {"x": X, "target": IGNORED[:, :5], "weight": abs(X[0, :, 0])},
    ),
    "each row's loss": Case(
        lambda x, target, divisor: [
            softly.cross_entropy(x, target[..., None], reduction="none"),
            softly.cross_entropy(x, target, divisor=divisor),
        ],
        {"x": X, "target": IGNORED, "divisor": np.array([7])},
    ),
    "token_stats": Case(
        lambda x, tokens, temperature: [
            each.clip(-50) for each in softly.token_stats(x, tokens, temperature=temperature, softcap=3)
        ],
        {"x": X, "tokens": np.stack([IDS, IGNORED], -1), "temperature": np.array([[1], [0.5], [0], [2]])},
    ),
    "KL": Case(
        lambda x, q, counted: [softly.kl_divergence(x, q, temperature=2, counted=counted)],
        {**PAIR, "counted": IDS[:1] > 0},
        ("x", "q"),
    ),
    "JS of a middle axis": Case(
        lambda x, q, temperature: [softly.js_divergence(x, q, 1, 0.3, temperature, reduction="none")],
        {**PAIR, "temperature": 1 + abs(X[:, 0])},
        ("x", "q"),
    ),
    "segment_softmax": segments(softly.segment_softmax, offsets=np.array([0, 3, 3, 4])),
    "segment_log_softmax": segments(
        softly.segment_log_softmax, offsets=np.array([0, 1, 4]), order=np.array([2, 0, 3, 1])
    ),
    "segment_logsumexp": segments(softly.segment_logsumexp, index=np.array([2, 0, 2, 1])),
}

LOGITS = X.astype(np.float32)
DRAWS = {
    "one seed": Case(lambda x: [softly.sample(x, seed=2**63 + 5, step=3, top_k=4)], {"x": LOGITS}, ()),
    "a seed for each request": Case(
        lambda x, **settings: softly.sample_details(x, top_n=2, probs=True, logprobs="filtered", **settings),
        {
            "x": LOGITS,
            "seed": np.arange(-2, 2)[:, None],
            "step": np.array(-1),
            "temperature": 1 + abs(LOGITS[..., 0]),
            "history": IGNORED[0],
            "presence_penalty": np.float32([[0.5]]),
            "allowed": np.arange(5) > 0,
            "bias_ids": IDS[:, None, :2],
            "bias_values": LOGITS[:, :1, :2],
        },
        (),
    ),
    "drafts": Case(
        lambda x, drafts, draft_logits, **settings: softly.verify_draft(
            x, drafts, draft_logits, seed=5, **settings
        ),
        {
            "x": LOGITS,
            "drafts": IDS[:, :5],
            "draft_logits": LOGITS[:, :5] * 0.9,
            "step": np.arange(4),
            "bias": LOGITS[0, 0],
        },
        (),
    ),
}
EVERY_CASE = CASES | DRAWS


def scalar_of(case, arrays):
    """A function of the moving arrays to which every result matters, and those arrays."""

    def scalar(*moved):
        results = case.function(**arrays | dict(zip(case.moving, moved, strict=True)))
        return sum((result * result + result).sum() for result in results)

    return scalar, tuple(arrays[name] for name in case.moving)


def assert_close(actual, expected, tolerance=1e-9):
    assert len(actual) == len(expected)
    for own, other in zip(actual, expected, strict=True):
        assert np.shape(own) == np.shape(other)
        np.testing.assert_allclose(np.asarray(own), np.asarray(other), rtol=tolerance, atol=tolerance)
