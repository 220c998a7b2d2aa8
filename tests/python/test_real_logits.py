"""The promised accuracy on a real language model's logits, which lie far from 0 and have a few tall peaks."""

import os
from pathlib import Path

import numpy as np
import pytest

import softly
from support import DTYPES, OPERATIONS, ROOT, assert_right

MODEL = "distilbert/distilgpt2"
TEXT = "Softmax turns scores into probabilities. One, two, three, four, five, six."


@pytest.fixture(scope="module")
def model_logits():
    """[tokens, 50257], computed once and kept in the file that SOFTLY_TEST_LOGITS names."""
    path = Path(os.environ.get("SOFTLY_TEST_LOGITS", ROOT / "build" / "distilgpt2-logits.npy"))
    if not path.exists():
        transformers = pytest.importorskip("transformers")
        tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt")
        scores = transformers.AutoModelForCausalLM.from_pretrained(MODEL)(**tokens).logits[0]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, scores.detach().float().numpy())
    return np.load(path)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_gpt2_logits_are_within_the_bound(model_logits, operation, dtype, backend):
    x = model_logits.astype(dtype)
    assert x.shape[1] == 50257
    assert_right(operation, x, getattr(softly, operation)(x, -1, backend=backend))
