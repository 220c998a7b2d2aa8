"""On a real language model's logits: the promised accuracy, and the tokens that transformers keeps."""

import numpy as np
import pytest

import softly
from bench.families.sampling.real_logits import has_real_logits, real_logits
from support import DTYPES, OPERATIONS, assert_right


@pytest.fixture(scope="module")
def model_logits():
    if not has_real_logits():
        pytest.skip("needs transformers")
    return real_logits()


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_gpt2_logits_are_within_the_bound(model_logits, operation, dtype, backend):
    x = model_logits.astype(dtype)
    assert x.shape[1] == 50257
    assert_right(operation, x, getattr(softly, operation)(x, -1, backend=backend))


@pytest.mark.parametrize(
    "settings",
    [
        {"top_k": 50},
        {"top_p": 0.6},
        {"min_p": 0.02},
        {"temperature": 0.7, "top_p": 0.9},
        {"repetition_penalty": 1.05, "top_k": 10},
        {"repetition_penalty": 1.02, "temperature": 1.3, "top_k": 200, "top_p": 0.9, "min_p": 0.01},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_sampling_keeps_the_tokens_that_transformers_keeps(model_logits, settings):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    processors = {
        "repetition_penalty": transformers.RepetitionPenaltyLogitsProcessor,
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    x = torch.from_numpy(model_logits)
    history = x.topk(8).indices[:, [0, 3, 3, 7]]
    scores = x.clone()
    for name, processor in processors.items():
        if name in settings:
            scores = processor(settings[name])(history, scores)
        if name == "temperature":
            unfiltered = scores
    theirs = scores.isfinite()
    ours = softly.sample_details(x, history=history, probs=True, **settings).probs > 0

    # Logits near -100 are multiples of 2**-17, so even real rows have ties.
    last_kept = scores.masked_fill(~theirs, np.inf).amin(1, keepdim=True)
    untied = (unfiltered == last_kept).sum(1) == 1
    assert untied.float().mean() > 0.8
    assert torch.equal(ours[untied], theirs[untied])
