"""A vocabulary that is split over real processes gives the whole one's values and gradients."""

import pytest

from support import ROOT, python


@pytest.mark.parametrize("ranks", [2, 3])
def test_each_rank_gets_the_whole_vocabularys_results_and_its_own_gradient(ranks, tmp_path):
    pytest.importorskip("torch")
    process = python(ROOT / "tests" / "python" / "losses" / "distributed_ranks.py", ranks, tmp_path / "store")
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("passed") == ranks
