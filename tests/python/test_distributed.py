"""What is split over real processes gives the values and gradients of the whole."""

import pytest

from support import ROOT, python


@pytest.mark.parametrize(
    ("script", "ranks"),
    [
        ("losses/loss_ranks.py", 2),
        ("losses/loss_ranks.py", 3),
        ("linear/linear_ranks.py", 2),
        ("linear/linear_ranks.py", 3),
        ("patch/patch_ranks.py", 2),
    ],
)
def test_every_rank_passes_its_checks(script, ranks, tmp_path):
    pytest.importorskip("transformers" if script.startswith("patch") else "torch")
    process = python(ROOT / "tests" / "python" / script, ranks, tmp_path / "store")
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("passed") == ranks
