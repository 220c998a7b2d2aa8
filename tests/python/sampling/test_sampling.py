"""Sampling from NumPy arrays: each setting reaches the sampler, and the results are the reference's."""

import numpy as np
import pytest

import softly
from bench.families.sampling.reference import Filter, Reference
from support import logits

X = logits(24, 300)
RANDOM = np.random.default_rng(1)
UNIFORM = RANDOM.random(len(X), np.float32)
RANKED = np.argsort(-X, axis=1)
# The likeliest tokens, so that a penalty matters, with repeats and padding.
PROMPT = np.c_[RANKED[:, [0, 2, 2]], np.full(len(X), -1)].astype(np.int32)
HISTORY = np.c_[RANKED[:, [0, 1, 1, 1, 3, -1]], np.full(len(X), 300)]
MASK = RANDOM.random(X.shape) < 0.5
WORDS = np.packbits(MASK[:, :288], axis=1, bitorder="little").view("<i4")
SLACK = 1e-5


def per_row(*values):
    return np.resize(values, len(X))


SETTINGS = {
    "none": {},
    "greedy": {"temperature": 0},
    "temperature": {"temperature": 1.7},
    "top_k": {"top_k": 3},
    "top_p": {"top_p": 0.7},
    "min_p": {"min_p": 0.2},
    "bias": {"bias": logits(300, seed=2)},
    "mask": {"allowed": MASK},
    "words": {"allowed": WORDS},
    "repetition": {"prompt": PROMPT, "history": HISTORY, "repetition_penalty": 1.5},
    "frequency": {"prompt": PROMPT, "history": HISTORY, "frequency_penalty": 0.5},
    "presence": {"prompt": PROMPT, "history": HISTORY, "presence_penalty": 0.5},
    "all, per row": {
        "temperature": per_row(0.0, 0.7, 1.0, 2.0, 1.3),
        "top_k": per_row(0, 5, 100, -1),
        "top_p": per_row(1.0, 0.9, 0.6),
        "min_p": per_row(0.0, 0.0, 0.01, 0.0, 0.1, 0.0, 0.0),
        "bias": logits(*X.shape, seed=3) / 4,
        "allowed": MASK,
        "prompt": PROMPT,
        "history": HISTORY,
        "repetition_penalty": per_row(1.2, 0.9),
        "frequency_penalty": per_row(0.3, 0.0, -0.2),
        "presence_penalty": per_row(0.0, 0.4),
    },
}
each_setting = pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)


def adjusted(x, settings):
    """The logits after the bias, the penalties and the mask."""

    def column(name, default):
        return np.reshape(settings.get(name, default), (-1, 1))

    def counts(name):
        return (settings.get(name, np.empty((1, 0)))[:, :, None] == np.arange(x.shape[1])).sum(1)

    z, seen = x.astype(np.float64) + settings.get("bias", 0), counts("history")
    repetition = np.where(seen + counts("prompt"), column("repetition_penalty", 1), 1)
    z = np.where(z > 0, z / repetition, z * repetition)
    z -= column("frequency_penalty", 0) * seen + column("presence_penalty", 0) * (seen > 0)
    allowed = settings.get("allowed", MASK | True)
    if allowed.dtype != bool:
        allowed = np.unpackbits(allowed.view(np.uint8), axis=1, count=x.shape[1], bitorder="little")
    return np.where(allowed, z, -np.inf)


def references(x, settings, names=Filter._fields):
    """One for each row, under the settings in `names`. None of these rows is near a filter's edge."""
    columns = {name: np.broadcast_to(settings[name], len(x)) for name in names if name in settings}
    rows = [
        Reference(z, Filter(**{name: column[row] for name, column in columns.items()}), SLACK)
        for row, z in enumerate(adjusted(x, settings))
    ]
    assert all(reference.tolerance == SLACK for reference in rows)
    return rows


def assert_drawn(x, settings, tokens):
    draws = zip(references(x, settings), tokens, UNIFORM, strict=True)
    assert [reference.error(token, uniform) for reference, token, uniform in draws] == [0] * len(x)


@each_setting
def test_tokens_and_their_distribution_are_the_references(settings):
    tokens = softly.sample(X, uniform=UNIFORM, **settings)
    assert (type(tokens), tokens.dtype, tokens.shape) == (np.ndarray, np.int64, (len(X),))
    assert_drawn(X, settings, tokens)
    details = softly.sample_details(X, uniform=UNIFORM, probs=True, **settings)
    assert np.array_equal(details.tokens, tokens)
    expected = [reference.probs for reference in references(X, settings)]
    np.testing.assert_allclose(details.probs, expected, rtol=SLACK, atol=2.0**-40)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_logits_are_drawn_from(dtype):
    x, settings = X.astype(dtype), {"temperature": 2.0, "top_k": 40}
    assert_drawn(x, settings, softly.sample(x, uniform=UNIFORM, **settings))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_raw_details_are_those_of_log_softmax(dtype):
    x, rows = X.astype(dtype), np.arange(len(X))
    details = softly.sample_details(x, top_n=32, uniform=UNIFORM, **SETTINGS["all, per row"])
    logs, ranked = softly.log_softmax(x, dtype=np.float32), np.argsort(-np.float32(x), axis=1, kind="stable")
    assert isinstance(details, softly.SampleDetails)
    assert [field.dtype.name for field in details[:5]] == ["int64", "float32", "int64", "int64", "float32"]
    assert np.array_equal(details.logprob, logs[rows, details.tokens])
    assert np.array_equal(ranked[rows, details.rank - 1], details.tokens)
    assert np.array_equal(details.top_tokens, ranked[:, :32])
    assert np.array_equal(details.top_logprobs, np.take_along_axis(logs, ranked[:, :32], 1))
    assert details.probs is None


@pytest.mark.parametrize(("logprobs", "names"), [("tempered", ["temperature"]), ("filtered", Filter._fields)])
def test_other_details_describe_the_distribution_that_they_name(logprobs, names):
    settings = SETTINGS["all, per row"]
    details = softly.sample_details(X, top_n=8, logprobs=logprobs, uniform=UNIFORM, **settings)
    for reference, *row in zip(references(X, settings, names), *details[:5], strict=True):
        token, logprob, rank, top_tokens, top_logprobs = row
        with np.errstate(divide="ignore"):
            logs = np.log(reference.probs)
        assert reference.ranked[rank - 1] == token
        assert np.array_equal(top_tokens, reference.ranked[:8])
        np.testing.assert_allclose([logprob, *top_logprobs], logs[[token, *top_tokens]], rtol=0, atol=SLACK)


@pytest.mark.parametrize(
    ("row", "settings", "token"),
    [
        ([-np.inf, 0, 0], {"uniform": 0}, 1),
        ([0, 0, -np.inf], {"uniform": 1 - 2**-24}, 1),
        ([0, 0, -np.inf], {"uniform": 1}, 1),
        (np.log([0.4, 0.3, 0.3]), {"uniform": 1, "top_k": 2}, 1),
        ([0, np.inf, np.inf], {"uniform": 1}, 1),
        ([3, 2, 0], {"temperature": 0, "history": [0], "presence_penalty": 2}, 1),
        ([3, 2, 0], {"temperature": 0, "history": [], "prompt": [], "presence_penalty": 2}, 0),
        ([0, np.nan], {"invalid_token": 50256}, 50256),
        ([], {}, -1),
        (5, {}, 0),
    ],
)
def test_one_row_gives_a_scalar(row, settings, token):
    result = softly.sample(np.float32(row), **settings)
    assert (type(result), result) == (np.int64, token)
    assert softly.sample_details(np.float32(row), **settings).tokens == token


@pytest.mark.parametrize("shape", [(), (7,), (2, 7), (2, 3, 7), (0, 7), (2, 0), (1,) * 15 + (7,)])
@pytest.mark.parametrize("top_n", [0, 1])
def test_details_have_the_shape_of_the_rows(shape, top_n):
    top_n = 0 if shape[-1:] == (0,) else top_n
    details = softly.sample_details(logits(*shape), top_n=top_n, probs=True)
    rows = shape[:-1]
    assert [field.shape for field in details] == [rows] * 3 + [(*rows, top_n)] * 2 + [shape]


def test_an_invalid_row_leaves_its_neighbours_alone():
    x, temperature = X.copy(), np.ones(len(X))
    x[1, 7], temperature[2] = np.nan, -1
    details = softly.sample_details(x, temperature=temperature, uniform=UNIFORM, top_n=2, probs=True)
    valid = softly.sample_details(X, uniform=UNIFORM, top_n=2, probs=True)
    for field, expected in zip(details, valid, strict=True):
        expected[1:3] = -1 if field.dtype == np.int64 else np.nan
        assert np.array_equal(field, expected, equal_nan=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, -1, :],
        lambda x: x[::-1, :, ::-2],
        lambda x: x.T,
        lambda x: np.broadcast_to(x[0], x.shape),
    ],
    ids=["last position", "reversed", "transposed", "broadcast"],
)
def test_any_strides_give_the_results_of_a_copy(view):
    x = view(logits(4, 5, 60))
    before = x.copy(order="C")
    settings = {"top_p": 0.9, "seed": 1, "step": 2, "top_n": 3, "probs": True, "logprobs": "filtered"}
    np.testing.assert_equal(softly.sample_details(x, **settings), softly.sample_details(before, **settings))
    assert np.array_equal(x, before)


def test_logits_are_read_where_they_lie():
    """A copy of these would not fit in memory."""
    x = np.broadcast_to(np.float32(0), (1 << 20, 1 << 23))
    with pytest.raises(ValueError, match="top_p is 2"):
        softly.sample(x, top_p=2)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("column", [1, slice(1, 2)])
def test_out_is_written_and_returned(dtype, column):
    table = np.full((len(X), 3), -7, dtype)
    out = table[:, column]
    assert softly.sample(X, uniform=UNIFORM, out=out) is out
    assert table.tolist() == [[-7, token, -7] for token in softly.sample(X, uniform=UNIFORM)]
    assert softly.sample_details(X, temperature=0, out=out).tokens is out
    assert np.array_equal(table[:, 1], X.argmax(1))


def test_none_stands_for_an_array_or_a_draw_that_is_not_given():
    absent = dict.fromkeys(["bias", "allowed", "prompt", "history", "uniform", "seed", "step", "out"])
    assert np.array_equal(softly.sample(X, temperature=0, **absent), X.argmax(1))
