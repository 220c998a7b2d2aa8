"""The sampling benchmark checks every sampler before it times it, and judges by the right peer."""

import json
from dataclasses import replace

import numpy as np
import pytest

import softly
from bench.__main__ import main
from bench.families.sampling import peers as sampling_peers
from bench.families.sampling import task as sampling
from bench.families.sampling.reference import Filter
from bench.families.sampling.suites import cpu_sampling, cuda_serving
from bench.harness.contest import admit
from bench.harness.tables import report
from bench.harness.verdicts import judge
from bench.harness.workload import Measurement
from support import logits

CASES = list(cpu_sampling(threads=1))
SMALL = [replace(case.workload, shape=(6, 2000)) for case in CASES if case.workload.shape[0] > 1]
TOP_P = next(work for work in SMALL if work.sampler == "top-p 0.9")


def admitted(work, peers=()):
    measurement = Measurement()
    return list(admit(work, [(logits(*work.shape), None)], peers, measurement)), measurement


@pytest.mark.parametrize("work", SMALL, ids=lambda work: work.label)
def test_softly_and_both_peers_pass_the_check(work):
    torch = pytest.importorskip("torch")
    names, measurement = admitted(replace(work, threads=torch.get_num_threads()), ["pytorch", "jax"])
    assert (names, measurement.left_out) == (["softly", "numpy", "pytorch"], {})


@pytest.mark.parametrize(
    "wrong", [Filter(top_p=0.89), Filter(top_p=0.91), Filter(1.01, top_p=0.9), Filter(0)]
)
def test_a_sampler_with_slightly_wrong_settings_is_never_timed(wrong, monkeypatch):
    theirs, ours = sampling_peers.numpy, sampling.softly_sampler
    monkeypatch.setattr(sampling_peers, "numpy", lambda x, _: theirs(x, [wrong]))
    names, measurement = admitted(TOP_P)
    assert (names, measurement.left_out) == (["softly"], {"numpy": "its result is wrong"})

    monkeypatch.setattr(sampling, "softly_sampler", lambda place, x, _: ours(place, x, [wrong]))
    names, measurement = admitted(TOP_P)
    assert names == []
    assert measurement.failure.startswith("wrong result")


SERVING = dict.fromkeys(
    replace(work, device="cpu", dtype="f32", shape=(6, *work.shape[1:-1], 2000))
    for work in (case.workload for case in cuda_serving())
    if getattr(work, "extra", "drafts")
)


@pytest.mark.parametrize("work", SERVING, ids=lambda work: work.label)
def test_a_whole_request_is_timed_unless_softly_gets_it_wrong(work, monkeypatch):
    work = replace(work, threads=pytest.importorskip("torch").get_num_threads())
    assert admitted(work, ["pytorch"])[0] == ["softly", "pytorch"]
    for name in ("sample", "sample_details", "verify_draft"):
        right = getattr(softly, name)
        monkeypatch.setattr(softly, name, lambda x, *rest, right=right, **named: right(-x, *rest, **named))
    assert admitted(work)[0] == []


def test_an_invalid_token_fails_the_check(monkeypatch):
    monkeypatch.setattr(sampling, "softly_sampler", lambda _place, x, _: lambda _: np.full(len(x), -1))
    assert admitted(TOP_P)[0] == []


def test_each_target_is_judged_by_its_own_peer():
    measured = Measurement({"softly": 1e-4}, {"softly": 1, "pytorch": 6, "numpy": 4})
    records = [judge("cpu-sampling", case, measured, None, "") for case in CASES[1:3]]
    printed = " ".join(report({"machine": {}, "cases": records}, {}).split())
    assert "| 4.00 numpy | >= 5.00x PyTorch | met (6.00x PyTorch) |" in printed
    assert "| 4.00 numpy | >= 5.00x NumPy | MISSED |" in printed


def test_the_suite_runs_from_the_command_line(tmp_path):
    path = tmp_path / "results.json"
    choice = ["--suite", "cpu-sampling", "--match", "[1, 128256] top-p", "--threads", "1", "--peers"]
    assert main([*choice, "--json", str(path)]) == 0
    (case,) = json.loads(path.read_text())["cases"]
    assert set(case["seconds"]) == {"softly", "numpy", "copy"}
