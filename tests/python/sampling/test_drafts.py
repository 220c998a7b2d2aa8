"""verify_draft gives the target's own text without draft logits, and its distribution with them."""

import numpy as np
import pytest
from scipy.stats import chisquare

import softly
from support import logits

FILTERS = {"temperature": 0.8, "top_k": 9, "top_p": 0.95}
PENALTIES = {
    "history": [1, 1, 4],
    "repetition_penalty": 1.3,
    "frequency_penalty": 0.7,
    "presence_penalty": 0.4,
}
SPARSE = {"bias_ids": [2, 5], "bias_values": [1.5, -np.inf], "filter_temperature": 2.0, "min_p": 0.1}


def log(*probabilities):
    with np.errstate(divide="ignore"):
        return np.log(np.float32(probabilities))


def many(rows, count):
    return np.broadcast_to(rows, (count, *np.shape(rows)))


def drafted(draft_logits, step=0, history=(), **settings):
    """Each request's drafts, drawn in turn as an engine would."""
    tokens = many(np.int64(history), len(draft_logits))
    for j in range(draft_logits.shape[1]):
        new = softly.sample(draft_logits[:, j], history=tokens, step=step + j, **settings)
        tokens = np.c_[tokens, new]
    return tokens[:, len(history) :]


def assert_drawn_from(tokens, probabilities):
    counts, wanted = np.bincount(tokens, minlength=len(probabilities)), np.float64(probabilities)
    assert not counts[wanted == 0].any()
    assert chisquare(counts[wanted > 0], wanted[wanted > 0] / wanted.sum() * len(tokens)).pvalue > 1e-4


@pytest.mark.parametrize(
    "settings", [{}, FILTERS, PENALTIES, SPARSE], ids=["plain", "filters", "penalties", "sparse"]
)
@pytest.mark.parametrize("distance", [0, 0.3, 2])
@pytest.mark.parametrize("draft_seed", [7, 8], ids=["the same seed", "another seed"])
def test_rejection_sampling_gives_each_position_the_targets_distribution(settings, distance, draft_seed):
    target = logits(3, 12) / 3
    draft = many(target[:2] + distance * logits(2, 12, seed=1) / 3, 40000)
    drafts = drafted(draft, step=5, seed=draft_seed, **settings)
    tokens, count = softly.verify_draft(many(target, 40000), drafts, draft, seed=7, step=5, **settings)
    assert (count == 3).all() == (distance == 0)
    assert ((tokens >= 0).sum(1) == count).all()
    history = settings.get("history", [])
    for j in range(3):
        wanted = softly.sample_details(target[j], probs=True, **settings | {"history": history}).probs
        assert_drawn_from(tokens[:, j], wanted)
        tokens = tokens[count > j + 1]
        commonest = np.bincount(tokens[:, j], minlength=1).argmax()
        tokens, history = tokens[tokens[:, j] == commonest], [*history, commonest]
        count = (tokens >= 0).sum(1)


def test_a_draft_drawn_with_the_same_seed_does_not_bend_the_result():
    draft = many([log(0.6, 0.2, 0.2)], 40000)
    target = many([log(0.1, 0.45, 0.45)] * 2, 40000)
    tokens, count = softly.verify_draft(target, drafted(draft, seed=1), draft, seed=1, step=0)
    assert_drawn_from(tokens[:, 0], [0.1, 0.45, 0.45])
    assert_drawn_from(count - 1, [0.5, 0.5])


@pytest.mark.parametrize(
    ("target", "draft", "wanted"),
    [
        ((0, 0.6, 0.4), (0.5, 0.3, 0.2), (0, 0.6, 0.4)),
        ((0.5, 0.3, 0.2), (0, 0.9, 0.1), (5 / 6, 0, 1 / 6)),
        ((0, 0.6, 0.4), (0, 0.6, 0.4), (0, 0.6, 0.4)),
    ],
    ids=["under the target", "under the draft", "under both, which leaves no excess"],
)
def test_a_draft_of_weight_0_is_never_accepted(target, draft, wanted):
    arrays = many([log(*target)] * 2, 5000), np.zeros((5000, 1), int), many([log(*draft)], 5000)
    tokens, count = softly.verify_draft(*arrays, seed=1, step=0)
    assert (count == 1).all()
    assert_drawn_from(tokens[:, 0], wanted)


@pytest.mark.parametrize("length", [50, 5000, 70000])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_without_draft_logits_the_text_is_that_of_sample(length, dtype):
    x, allowed = logits(5, 4, length, dtype=dtype), logits(5, 4, length, seed=2) > -2
    x[:, :, 3] += 9  # so that a draft's own penalty matters
    settings = {
        "temperature": np.float32([0, 0.7, 1, 1, 2]),
        "top_p": 0.9,
        "frequency_penalty": 4,
        "seed": np.arange(5),
    }
    text = np.zeros((5, 0), int)
    for j in range(4):
        new = softly.sample(
            x[:, j], allowed=allowed[:, j], history=text, step=2**64 - 2 + j & 2**64 - 1, **settings
        )
        text = np.c_[text, new]
    drafts = text[:, :3].astype(np.int32)
    drafts[1, 0] = drafts[2, 2] = -1
    drafts[3, 1] ^= 1
    tokens, count = softly.verify_draft(x, drafts, allowed=allowed, step=2**64 - 2, **settings)
    assert count.tolist() == [4, 1, 3, 2, 4]
    assert np.array_equal(tokens, np.where(np.arange(4) < count[:, None], text, -1))


@pytest.mark.parametrize("settings", [{}, {"top_k": 300}, {"top_p": 0.9}, {"temperature": 0}])
def test_a_request_has_the_same_tokens_in_any_batch_layout_and_number_of_threads(settings):
    x = logits(6, 4, 70000)
    draft, seeds = (x[:, :3] + logits(6, 3, 70000, seed=1) / 5).astype(np.float16), np.arange(6)
    drafts = drafted(draft, seed=seeds, **settings)
    together = softly.verify_draft(x, drafts, draft, seed=seeds, step=0, **settings)
    assert len(set(together.count)) > 1
    try:
        for threads, i in zip((1, 2) * 3, range(6), strict=True):
            softly.set_num_threads(threads)
            alone = softly.verify_draft(
                x[i], drafts[i], np.asfortranarray(draft[i]), seed=i, step=0, **settings
            )
            assert (alone.tokens.tolist(), alone.count) == (together.tokens[i].tolist(), together.count[i])
    finally:
        softly.set_num_threads(0)


def test_a_long_row_is_drawn_from_its_excess_in_every_piece():
    target, draft = np.full((2, 1, 3000), -np.inf, np.float32)
    ids = [0, 255, 256, 2048, 2999]
    target[:, ids], draft[:, ids] = log(0.1, 0.2, 0.3, 0.15, 0.25), log(0.5, 0.1, 0.1, 0.2, 0.1)
    draft = many(draft, 4000)
    tokens = softly.verify_draft(
        many(target.repeat(2, 0), 4000), drafted(draft, seed=2), draft, seed=2, step=0
    ).tokens
    assert_drawn_from(tokens[:, 0], np.exp(target[0]))


def test_an_invalid_row_or_a_draft_beyond_the_vocabulary_ends_only_its_request():
    x = np.tile(log(0, 1, 0), (5, 3, 1))
    draft, drafts = x[:, :2].copy(), np.ones((5, 2), int)
    x[0, 1, 0] = draft[1, 0, 2] = np.nan
    drafts[2, 1] = 3
    tokens, count = softly.verify_draft(x, drafts, draft, top_p=[1, 1, 1, 1.5, 1], invalid_token=9)
    assert tokens.tolist() == [[1, 9, -1], [9, -1, -1], [1, 9, -1], [9, -1, -1], [1, 1, 1]]
    assert count.tolist() == [2, 1, 2, 1, 3]


def test_no_drafts_give_one_token_and_no_requests_none():
    x = logits(3, 1, 20)
    tokens, count = softly.verify_draft(x, np.zeros((3, 0), int), x[:, :0], seed=1, step=2)
    assert (tokens[:, 0].tolist(), count.tolist()) == (
        softly.sample(x[:, 0], seed=1, step=2).tolist(),
        [1] * 3,
    )
    assert softly.verify_draft(x[:0], np.zeros((0, 0), int)).tokens.shape == (0, 1)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"logits": logits(20)}, ValueError, r"logits has shape \[20\]; it must be \[requests"),
        ({"logits": logits(3, 0, 20)}, ValueError, r"logits has shape \[3, 0, 20\]"),
        ({"draft_tokens": np.zeros((3, 3), int)}, ValueError, r"draft_tokens .* must have shape \[3, 2\]"),
        ({"draft_tokens": np.zeros((3, 2))}, TypeError, "draft_tokens has dtype float64"),
        ({"draft_tokens": None}, (TypeError, ValueError), "draft_tokens is"),
        ({"draft_logits": logits(3, 2, 21)}, ValueError, r"draft_logits .* must have shape \[3, 2, 20\]"),
        ({"temperature": np.ones((3, 3))}, ValueError, r"for each position's logits of shape \[3, 20\]"),
        ({"bias": logits(3, 20)}, ValueError, "bias .* must have one axis or 3"),
        ({"allowed": logits(3, 20) > 0}, ValueError, "allowed .* must have one axis or 3"),
        ({"allowed": np.ones((3, 1), np.int32)}, ValueError, r"allowed has shape \[3, 1\]"),
        ({"uniform": 0.5}, ValueError, "uniform is given"),
        ({"out": np.zeros((3, 3), int)}, TypeError, "unexpected keyword argument 'out'"),
    ],
)
def test_a_bad_argument_is_refused(changes, error, message):
    with pytest.raises(error, match=message):
        softly.verify_draft(**{"logits": logits(3, 3, 20), "draft_tokens": np.zeros((3, 2), int)} | changes)
