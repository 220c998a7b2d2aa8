"""A real language model's logits, which lie far from 0 and have a few tall peaks."""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MODEL = "distilbert/distilgpt2"
VOCABULARY = 50257
TEXT = "Softmax turns scores into probabilities. One, two, three, four, five, six."

_DEFAULT_FILE = Path(__file__).resolve().parents[3] / "build" / "distilgpt2-logits.npy"
_FILE = Path(os.environ.get("SOFTLY_TEST_LOGITS", _DEFAULT_FILE))


def has_real_logits() -> bool:
    return _FILE.exists() or find_spec("transformers") is not None


def real_logits() -> NDArray[np.float32]:
    """[tokens, VOCABULARY], computed once and kept in the file that SOFTLY_TEST_LOGITS names."""
    if not _FILE.exists():
        import transformers

        tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt")
        scores = transformers.AutoModelForCausalLM.from_pretrained(MODEL)(**tokens).logits[0]
        _FILE.parent.mkdir(parents=True, exist_ok=True)
        np.save(_FILE, scores.detach().float().numpy())
    return np.asarray(np.load(_FILE), np.float32)
