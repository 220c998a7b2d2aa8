"""The benchmark of the losses from hidden states checks each contender before it times it."""

from dataclasses import replace

import numpy as np
import pytest

import softly
from bench.families.linear.suites import cuda_distilling, cuda_linear, every_contender
from bench.harness.contest import admit
from bench.harness.verdicts import judge
from bench.harness.workload import Measurement
from support import logits

torch = pytest.importorskip("torch")

SMALL = [
    replace(
        work,
        device="cpu",
        dtype="f32",
        shape=(2, 9, 56) if work.layers else (1100, 8),
        classes=37,
        layers=min(work.layers, 1),
        with_peers=True,
    )
    for work in (case.workload for case in (*cuda_linear(), *cuda_distilling()))
]


def admitted(work):
    measurement, x = Measurement(), logits(*work.shape)
    return list(admit(work, [(x, np.zeros_like(x))], ["pytorch"], measurement)), measurement


@pytest.mark.parametrize("work", dict.fromkeys(SMALL), ids=lambda work: work.label)
def test_a_right_step_is_timed_and_one_with_a_wrong_gradient_is_not(work, monkeypatch):
    assert admitted(work)[0] == ["softly", "pytorch"]
    right = getattr(softly, work.operation)

    def wrong(*arrays, **options):
        if torch.is_tensor(arrays[0]):  # and not explain's stand-in
            arrays = [
                each + 0.001 * (each - each.detach()) if getattr(each, "requires_grad", False) else each
                for each in arrays
            ]
        return right(*arrays, **options)

    monkeypatch.setattr(softly, work.operation, wrong)
    names, measurement = admitted(work)
    assert (names, measurement.failure[:12]) == ([], "wrong result")


def test_the_bare_products_are_a_yardstick_and_no_peer():
    seconds = {"softly": 0.042, "products": 0.04, "liger": 0.063}
    measurement = Measurement(
        seconds, {name: time / 0.042 for name, time in seconds.items()}, {"softly": 3 << 30}
    )
    record = judge("linear", next(cuda_linear()), measurement, None, "H200")
    assert record["metrics"] == pytest.approx({"us": 42000, "products": 1.05, "lead": 1.5, "gib": 3})
    assert record["targets"]["products"]["met"]
    assert "42.0 (1.05), 3.0 GiB" in "".join(every_contender([record], "H200"))
