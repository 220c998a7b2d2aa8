"""The losses' benchmark checks both contenders before it times them."""

import json
from dataclasses import replace

import numpy as np
import pytest

import softly
from bench.__main__ import main
from bench.families.losses.suites import cpu_losses
from bench.harness.arrays import as_tensor, numpy_dtype
from bench.harness.contest import admit
from bench.harness.workload import Measurement
from support import logits

torch = pytest.importorskip("torch")

from bench.families.losses import task as losses  # noqa: E402

SMALL = [
    replace(case.workload, shape=tuple(min(extent, 30) for extent in case.workload.shape))
    for case in cpu_losses(torch.get_num_threads())
]


IN_PLACE = next(work for work in SMALL if work.in_place)
# The CPU's timer gives NumPy arrays, and the GPU's gives tensors.
either_kind = pytest.mark.parametrize("kind", [np.asarray, as_tensor], ids=["numpy", "tensors"])


def admitted(work, kind):
    measurement = Measurement()
    x = logits(*work.shape, dtype=numpy_dtype(work.dtype))
    return list(
        admit(work, [(kind(x), kind(np.zeros_like(x)))], ["pytorch", "jax"], measurement)
    ), measurement


@either_kind
@pytest.mark.parametrize("work", SMALL, ids=lambda work: work.label)
def test_right_results_are_timed_and_a_wrong_last_one_is_not(work, kind, monkeypatch):
    assert admitted(work, kind)[0] == ["softly", "pytorch"]

    def spoil(name, factor):
        step = getattr(losses, name)(work)

        def wrong(x, ids):
            *others, last = step(x, ids)
            return *others, last * factor

        monkeypatch.setattr(losses, name, lambda _: wrong)

    spoil("pytorch_step", 1.5)
    assert admitted(work, kind)[1].left_out == {"pytorch": "its result is wrong"}
    spoil("softly_step", 1.02 if work.dtype == "bf16" else 1.0001)
    names, measurement = admitted(work, kind)
    assert names == []
    assert measurement.failure.startswith("wrong result")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_in_any_mode_the_timed_call_in_place_writes_the_gradient_that_autograd_gives(mode):
    x = torch.from_numpy(logits(*IN_PLACE.shape))
    ids, leaf = torch.arange(len(x)), x.clone().requires_grad_()
    softly.cross_entropy(leaf * 1, ids, inplace_gradient=True).backward()
    with mode():
        losses.softly_step(IN_PLACE)(x, ids)
    assert torch.equal(x, leaf.grad)


@either_kind
def test_a_call_in_place_that_leaves_the_logits_alone_is_never_timed(kind, monkeypatch):
    monkeypatch.setattr(softly, "cross_entropy", torch.no_grad()(softly.cross_entropy))
    names, measurement = admitted(IN_PLACE, kind)
    assert names == []
    assert measurement.failure.startswith("wrong result")


def test_the_suite_runs_from_the_command_line(tmp_path):
    path = tmp_path / "results.json"
    choice = ["--suite", "cpu-losses", "--match", "gradient f32 [128, 1000]", "--threads", "1"]
    assert main([*choice, "--peers", "pytorch", "--json", str(path)]) == 0
    (case,) = json.loads(path.read_text())["cases"]
    assert set(case["seconds"]) == {"softly", "pytorch", "copy"}
