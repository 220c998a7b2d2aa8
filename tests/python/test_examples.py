"""The examples run, and what they show is true."""

import re

import pytest

from support import ROOT, python


@pytest.mark.usefixtures("torch_has_the_gpu")
@pytest.mark.parametrize(
    "arguments",
    [
        "--device cpu --batch 3 --length 24",
        pytest.param("--device cuda --random --batch 4 --length 300", marks=pytest.mark.gpu),
    ],
)
def test_a_model_with_softly_in_its_attention_matches_the_stock_one(arguments):
    pytest.importorskip("transformers")
    process = python(ROOT / "examples" / "attention.py", "--repeats", 1, *arguments.split())
    assert process.returncode == 0, process.stdout + process.stderr
    differences = re.findall(r"(?:logits|gradients): (\S+)", process.stdout)
    # No difference at all would mean that the same code ran twice.
    assert [0 < float(difference) <= 1e-4 for difference in differences] == [True, True]
    assert "time saved" in process.stdout
