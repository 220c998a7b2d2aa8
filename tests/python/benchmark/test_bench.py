"""The benchmark and the demo can be trusted: they catch wrong results, judge rightly and survive a crash."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.special

from bench.__main__ import main
from bench.families.softmax import task as softmax
from bench.families.softmax.reference import sampled_error
from bench.families.softmax.suites import fused, rows, sweep
from bench.families.softmax.task import make_awkward, prepare
from bench.families.softmax.workload import Softmax
from bench.harness.arrays import numpy_dtype
from bench.harness.contest import admit
from bench.harness.run import Run
from bench.harness.tables import report
from bench.harness.verdicts import judge
from bench.harness.worker import Worker
from bench.harness.workload import Case, Measurement
from support import OPERATIONS, ROOT, logits, python

SMALL = Softmax("cpu", "f32", (4, 100), threads=1)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(("dtype", "ulps"), [("f16", 2), ("bf16", 2), ("f32", 400), ("f64", 400)])
@pytest.mark.parametrize("row", [0, -1])
def test_the_check_passes_a_rounded_result_and_fails_a_slightly_wrong_one(operation, dtype, ulps, row):
    x = logits(50, 3000, dtype=numpy_dtype(dtype))
    result = getattr(scipy.special, operation)(x.astype(np.float64), axis=0).astype(x.dtype)
    assert sampled_error(np, operation, x, result, 0, dtype) <= 1
    result.view(f"u{x.itemsize}")[..., row] += ulps
    assert sampled_error(np, operation, x, result, 0, dtype) > 1


def test_an_element_left_unwritten_fails_the_check():
    x = logits(5000, 4)
    result = scipy.special.softmax(x, axis=1)
    result[1234, 2] = np.nan
    assert sampled_error(np, "softmax", x, result, 1, "f32") > 1


def admitted(monkeypatch, chosen, **changes):
    """The names of the contenders of a plain softmax whose task has these changes, and its measurement."""
    x, measurement = logits(4, 100), Measurement()
    slots = [(x, x.copy())]
    monkeypatch.setattr(softmax, "prepare", lambda *_: prepare(SMALL, slots)._replace(**changes))
    return list(admit(SMALL, slots, chosen, measurement)), measurement


def test_a_wrong_contender_is_never_timed(monkeypatch):
    def idle(x, out):
        return out

    peers = {"idle": lambda: idle, "broken": lambda: 1 / 0, "not chosen": lambda: idle}
    names, measurement = admitted(monkeypatch, ["idle", "broken"], peers=peers)
    assert names == ["softly"]
    assert measurement.left_out == {
        "idle": "its result is wrong",
        "broken": "ZeroDivisionError: division by zero",
    }

    names, measurement = admitted(monkeypatch, peers, peers=peers, ours=idle)
    assert names == []
    assert measurement.failure.startswith("wrong result")


def test_an_error_that_is_nan_fails_the_check(monkeypatch):
    assert admitted(monkeypatch, [], error=lambda *_: np.nan)[0] == []


def test_the_harness_knows_no_family():
    for path in (ROOT / "bench" / "harness").glob("*.py"):
        assert "bench.families" not in path.read_text(), path


@pytest.mark.parametrize(
    "work",
    {
        replace(case.workload, device="cpu", shape=(2, 3, 40, 40)): None
        for case in fused()
        if case.workload.mask or case.workload.gradient
    },
    ids=lambda work: work.label,
)
def test_fused_work_is_checked_before_it_is_timed(work):
    torch = pytest.importorskip("torch")

    x = torch.from_numpy(logits(*work.shape)).to(getattr(torch, numpy_dtype(work.dtype).name))
    out, measurement = torch.empty_like(x), Measurement()
    contenders = admit(work, [(x, out)], ["pytorch"], measurement)
    assert list(contenders) == ["softly", "pytorch"]

    def spoilt(x, out):
        contenders["softly"](x, out)[-1, -1] *= 1.02
        return out

    assert prepare(work, [(x, out)]).error(spoilt, is_peer=False) > 1


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_the_rows_meant_to_give_subnormal_results_do(dtype):
    x = 3 * np.random.default_rng(0).standard_normal((4, 1024))
    make_awkward(replace(SMALL, dtype=dtype, logits="subnormal results"), x)
    result = scipy.special.softmax(x, axis=1)[:, 1:]
    limits = pytest.importorskip("ml_dtypes").finfo(numpy_dtype(dtype))
    is_subnormal = (result >= float(limits.smallest_subnormal)) & (result < float(limits.smallest_normal))
    assert is_subnormal.mean() > 0.99


@pytest.mark.parametrize(
    ("change", "contenders"),
    [
        ({"logits": "all -inf"}, {"softly", "usual", "copy"}),
        ({"logits": "mostly -inf"}, {"softly", "usual", "copy"}),
        ({"between_products": True, "shape": (2, 16, 16)}, {"softly", "pytorch"}),
    ],
)
def test_each_condition_is_timed_beside_what_it_is_compared_with(tmp_path, change, contenders):
    pytest.importorskip("torch")
    run = Run({"cpu": []}, timeout=120)
    run.measure_all([("suite", Case(replace(SMALL, **change)))], tmp_path / "results.json")
    (case,) = run.results["cases"]
    assert not case["failure"]
    assert set(case["seconds"]) == contenders


def test_targets_are_judged_in_the_right_direction():
    measured = Measurement({"softly": 5e-6}, {"softly": 1, "copy": 0.8, "pytorch": 3, "cudnn": 1.5})
    neighbour = Measurement({"softly": 4e-6}, {"softly": 1, "copy": 1})
    targets = {"share": 0.85, "copies": 1.3, "lead": 2, "pytorch": 2, "neighbour": 0.75, "us": 4.5}

    def met(measurement, gpu):
        record = judge("", Case(SMALL, targets), measurement, neighbour, gpu)
        return [target["met"] for target in record["targets"].values()]

    assert met(measured, "NVIDIA H200") == [False, True, False, True, True, False]
    assert met(measured, "NVIDIA H100")[-1] is True
    assert met(replace(measured, ratios={"softly": 1, "copy": 1}), "")[2:4] == [None, None]
    assert met(Measurement(failure="wrong"), "") == [False] * 6


def test_saved_results_give_the_tables_and_the_picture(tmp_path, capsys):
    pytest.importorskip("matplotlib")

    def record(suite, case):
        share = 0.7 if case.workload.shape[-1] in (2, 197) else 0.98
        return judge(
            suite, case, Measurement({"softly": 1}, {"softly": 1, "copy": share, "pytorch": 2}), None, ""
        )

    cases = [record("rows", case) for case in rows()] + [record("sweep", case) for case in sweep()]
    (tmp_path / "saved.json").write_text(json.dumps({"machine": {"gpu": "NVIDIA H200"}, "cases": cases}))
    assert main(["--load", str(tmp_path / "saved.json"), "--svg", str(tmp_path / "speed.svg")]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "| f32 softmax | 98 | 98 | 98 | 70! | 98 |" in printed
    assert "95.0 met" in printed
    assert "| f32 softmax | 100 | 98 | >= 75 | 1 | 2: 70!," in printed
    assert "PyTorch" in (tmp_path / "speed.svg").read_text()


def test_a_crash_or_an_error_costs_only_its_own_case(tmp_path, monkeypatch):
    crashing, failing = replace(SMALL, note="crashes"), replace(SMALL, axis=5)
    measure = Worker.measure

    def measure_or_crash(worker, work, timeout):
        if work == crashing:
            worker.process.kill()
        return measure(worker, work, timeout)

    monkeypatch.setattr(Worker, "measure", measure_or_crash)
    run = Run({"cpu": []}, timeout=60)
    run.measure_all([("suite", Case(work)) for work in (crashing, failing, SMALL)], tmp_path / "results.json")
    crashed, failed, timed = json.loads((tmp_path / "results.json").read_text())["cases"]
    assert "ended with status -9" in crashed["failure"]
    assert failed["failure"]
    assert timed["seconds"]["softly"] > 0
    assert "3 cases, 2 failed" in report(run.results, {})


def test_a_case_that_crashes_beside_its_peers_is_timed_without_them(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    measure = Worker.measure

    def crash_with_peers(worker, work, timeout):
        if work.with_peers:
            worker.process.kill()
        return measure(worker, work, timeout)

    monkeypatch.setattr(Worker, "measure", crash_with_peers)
    run = Run({"cpu": ["pytorch"]}, timeout=60)
    run.measure_all([("suite", Case(SMALL))], tmp_path / "results.json")
    (case,) = run.results["cases"]
    assert (case["failure"], set(case["seconds"])) == ("", {"softly", "copy"})
    assert "ended with status -9" in case["left_out"]["every peer"]


def test_your_own_shape_is_timed_beside_a_copy_and_a_peer(tmp_path, backend):
    pytest.importorskip("torch")
    choice = "--shape 300,50,64 --axis 1 --dtype bf16 --op log_softmax --threads 1 --peers pytorch"
    process = python("-m", "bench", "--backend", backend, *choice.split(), cwd=tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "| log_softmax bf16 [300, 50, 64] axis 1" in process.stdout
    (case,) = json.loads((tmp_path / "build" / "bench.json").read_text())["cases"]
    assert {"softly", "copy"} < {*case["seconds"], *case["left_out"]}


def test_the_demo_needs_no_framework():
    process = python("-c", "import sys; sys.modules['torch'] = None; from bench.demo import main; main()")
    assert process.returncode == 0, process.stderr
    assert "[0.09003057 0.24472847 0.66524096]" in process.stdout
    assert "of the copy's speed" in process.stdout
