"""The benchmark of calls from JAX checks each contender before it times it."""

from dataclasses import replace

import pytest

from bench.families.jitted.suites import jitted
from bench.harness.arrays import as_tensor, numpy_dtype
from bench.harness.contest import admit
from bench.harness.workload import Measurement
from support import logits

pytest.importorskip("torch")
pytest.importorskip("jax")

from bench.families.jitted import task

SMALL = [
    replace(work, device="cpu", calls=2, shape=tuple(min(extent, 200) for extent in work.shape))
    for work in (case.workload for case in jitted())
]


@pytest.mark.parametrize("work", SMALL, ids=lambda work: work.label)
def test_right_results_pass_and_a_wrong_one_does_not(work):
    slots = [(as_tensor(logits(*work.shape, dtype=numpy_dtype(work.dtype))), None)]
    measurement = Measurement()
    assert list(admit(work, slots, ["jax"], measurement)) == ["softly", "usual", "jax"], measurement
    prepared = task.prepare(work, slots)
    assert prepared.error(lambda *slot: [2 * prepared.ours(*slot)[-1]], False) > 1
