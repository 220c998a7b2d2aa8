"""The divergences' benchmark checks each contender before it times it."""

from dataclasses import replace

import numpy as np
import pytest

from bench.families.divergences.suites import cuda_divergences
from bench.harness.arrays import as_tensor, numpy_dtype
from bench.harness.contest import admit
from bench.harness.workload import Measurement
from support import logits

pytest.importorskip("torch")

from bench.families.divergences import task

SMALL = [
    replace(work, device="cpu", shape=tuple(min(extent, 30) for extent in work.shape), with_peers=True)
    for work in (case.workload for case in cuda_divergences())
]


@pytest.mark.parametrize("work", dict.fromkeys(SMALL), ids=lambda work: work.label)
def test_right_results_pass_and_a_wrong_last_one_does_not(work):
    x = logits(*work.shape, dtype=numpy_dtype(work.dtype))
    slots = [(as_tensor(x), as_tensor(np.zeros_like(x)))]
    assert list(admit(work, slots, ["pytorch"], Measurement())) == ["softly", "pytorch"]
    prepared = task.prepare(work, slots)
    *others, last = prepared.ours(*slots[0])
    assert prepared.error(lambda *_: (*others, 1.02 * last), False) > 1
