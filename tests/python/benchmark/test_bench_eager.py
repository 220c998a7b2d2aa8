"""The suite of small eager calls checks each before it times it, and judges by PyTorch's time."""

import json
from dataclasses import replace

import pytest

import softly
from bench.__main__ import main
from bench.families import cases_of
from bench.harness.contest import admit, take_turns
from bench.harness.tables import report
from bench.harness.verdicts import judge
from bench.harness.workload import Measurement
from support import logits

torch = pytest.importorskip("torch")

CASES = list(cases_of("eager", threads=[]))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.workload.label)


def admitted(work, measurement):
    """The GPU's own workload, on tensors of the CPU."""
    x = torch.from_numpy(logits(*work.shape))
    slot = x, torch.empty_like(x)
    return admit(work, [slot], ["pytorch", "cudnn"], measurement), slot


def spoil(monkeypatch, work, change):
    right = getattr(softly, work.operation)
    monkeypatch.setattr(softly, work.operation, lambda *given, **named: change(right(*given, **named)))


@each_case
def test_softly_and_pytorch_take_turns(case):
    measurement = Measurement()
    contenders, slot = admitted(case.workload, measurement)
    take_turns(contenders, *slot, measurement, wait=lambda: None)
    assert (list(measurement.seconds), measurement.left_out) == (["softly", "pytorch"], {})
    assert judge("eager", case, measurement, None, "")["targets"]["cost"]["met"] is not None


@each_case
def test_a_slightly_wrong_result_is_never_timed(case, monkeypatch):
    spoil(monkeypatch, case.workload, lambda result: result * 1.0001)
    assert not admitted(case.workload, Measurement())[0]


@pytest.mark.parametrize(
    ("autograd", "change"),
    [
        ("recorded", lambda y: y.detach()),
        ("forward and backward", lambda y: y + 0.001 * (y - y.detach())),
    ],
)
def test_a_right_result_with_a_missing_or_wrong_gradient_is_never_timed(autograd, change, monkeypatch):
    work, measurement = replace(CASES[0].workload, autograd=autograd), Measurement()
    spoil(monkeypatch, work, change)
    assert not admitted(work, measurement)[0]
    assert measurement.failure.startswith("wrong result")


def test_the_report_gives_softlys_time_as_a_multiple_of_pytorchs():
    measured = Measurement({"softly": 1e-5}, {"softly": 1, "pytorch": 0.5})
    records = [judge("eager", case, measured, None, "") for case in CASES[:2]]
    printed = " ".join(report({"machine": {}, "cases": records}, {}).split())
    assert "| <= 1.10x PyTorch's time | MISSED (2.00x PyTorch's time) |" in printed
    assert "| <= 2.20x PyTorch's time | met (2.00x PyTorch's time) |" in printed


@pytest.mark.gpu
@pytest.mark.usefixtures("torch_has_the_gpu")
def test_the_suite_runs_from_the_command_line(tmp_path):
    path = tmp_path / "results.json"
    assert main(["--suite", "eager", "--peers", "pytorch", "--json", str(path)]) == 0
    assert ["cost" in case["metrics"] for case in json.loads(path.read_text())["cases"]] == [True] * 5
