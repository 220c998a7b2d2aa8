"""The CUDA cases have targets and rivals that are right. They run here shrunken, on tensors of the CPU."""

import math
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

import softly
from bench.families import cases_of, suite_names
from bench.harness import warm
from bench.harness.arrays import LONG_NAMES
from bench.harness.contest import admit, run_once
from bench.harness.peers import choose_peers
from bench.harness.verdicts import judge
from bench.harness.workload import SIZES, Measurement
from support import pytorch_geometric

torch = pytest.importorskip("torch")

from bench.families.losses.liger import without_waits  # noqa: E402

RANDOM, MODELS = (list(cases_of(suite, [])) for suite in ("random", "models"))


def first(suite, *words):
    return next(c.workload for c in cases_of(suite, []) if all(word in c.workload.label for word in words))


def shrunken(work):
    most = 1300 if work.operation == "sample" or hasattr(work, "segments") else 12
    shapes = {name: getattr(work, name) for name in ("shape", "mask_shape") if hasattr(work, name)}
    return replace(work, **{name: tuple(min(n, most) for n in shape) for name, shape in shapes.items()})


def slots_of(work):
    torch.manual_seed(0)
    x_type, out_type = (getattr(torch, LONG_NAMES[name]) for name in (work.dtype, work.out_dtype))
    return [
        ((3 * torch.randn(work.shape)).to(x_type), torch.zeros(work.out_shape, dtype=out_type))
        for _ in range(2)
    ]


def admitted(work, *peers):
    measurement, work = Measurement(), shrunken(work)
    slots = slots_of(work)
    return admit(work, slots, peers, measurement), measurement, slots


@pytest.fixture
def graphs(monkeypatch):
    """Those that torch.compile is given. It traces forward and backward, and makes no kernels."""
    seen = []

    def backend(graph, inputs):
        seen.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    with torch.compiler.config.patch(cache_key_tag=""):
        yield seen
    torch.compiler.reset()


def test_every_cuda_case_has_a_target_and_peers():
    for suite in suite_names("cuda"):
        assert all(case.targets and case.workload.with_peers for case in cases_of(suite, [])), suite


@pytest.mark.parametrize(("device", "module"), [("cpu", "torch"), ("cuda", "triton")])
def test_the_compiler_is_a_peer_by_default(device, module):
    pytest.importorskip(module)
    assert "compiled" in choose_peers(device, None)


def test_the_random_cases_repeat_and_have_the_stated_sizes():
    assert list(cases_of("random", [])) == RANDOM
    sizes = [math.prod(case.workload.shape) * SIZES[case.workload.dtype] for case in RANDOM]
    assert len(sizes) == 200
    assert 32 << 20 <= min(sizes) < max(sizes) <= 256 << 20
    assert all(case.targets["lead"] == 0.95 for case in RANDOM)
    assert all("copies" in case.targets for case in RANDOM if case.workload.axis == -1)


@pytest.mark.parametrize(
    ("words", "copies"),
    [
        (["bf16 [32768, 4096]", "gradient"], 1.5),
        (["causal bf16 [4, 16, 2048"], 0.75),
        (["where bf16 [4, 16, 2048"], 1 + 1 / 64),
        (["cross_entropy gradient bf16 [4096, 128256]"], 1.5),
        (["cross_entropy gradient bf16 [4096, 128256] in place"], 1),
    ],
)
def test_a_limit_counts_the_bytes_that_must_move(words, copies):
    work = first("losses" if "cross_entropy" in words[0] else "fused", *words)
    assert work.least_bytes / (2 * work.copy_elements * SIZES[work.dtype]) == pytest.approx(copies, rel=1e-3)


def test_softly_and_eager_pytorch_pass_the_check_of_every_new_case():
    for case in (*MODELS, *RANDOM):
        contenders, measurement, _ = admitted(case.workload, "pytorch")
        assert list(contenders) == ["softly", "pytorch"], (case.workload.label, measurement)


@pytest.mark.parametrize(
    "words",
    [
        ("views", "to f32"),
        ("models", "bias"),
        ("models", "where", "axis 1"),
        ("models", "causal softcap"),
        ("models", "sink"),
        ("models", "training step"),
        ("random", "softcap gradient"),
        ("fused", "log_softmax gradient"),
        ("fused", "logsumexp gradient"),
        ("eager", "forward and backward"),
        ("eager", "item"),
        ("losses", "token_stats"),
        ("models", "cross_entropy", "axis 1"),
        ("random", "gradient", "label_smoothing", "z_loss"),
        ("models", "cross_entropy", "softcap"),
        ("sampling", "[32, ", "mixed"),
        ("segments", "bf16"),
    ],
    ids=" ".join,
)
def test_the_compiled_peer_is_right_and_is_one_graph_for_all_slots(words, graphs):
    if words[0] == "segments":
        pytorch_geometric()
    contenders, measurement, slots = admitted(first(*words), "compiled")
    assert list(contenders) == ["softly", "compiled"], measurement
    for slot in slots:
        contenders["compiled"](*slot)
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("words", "dropped"),
    [
        (("models", "sink"), "sink"),
        (("models", "where", "axis 1"), "where"),
        (("models", "label_smoothing"), "label_smoothing"),
        (("models", "cross_entropy", "softcap"), "softcap"),
        (("random", "f32", "z_loss"), "z_loss"),
    ],
)
def test_a_call_that_drops_an_option_is_never_timed(words, dropped, monkeypatch):
    work = first(*words)
    right = getattr(softly, work.operation)

    def wrong(*given, **named):
        del named[dropped]
        return right(*given, **named)

    monkeypatch.setattr(softly, work.operation, wrong)
    assert admitted(work)[1].failure.startswith("wrong result")


def test_a_training_step_with_a_wrong_gradient_of_the_bias_is_never_timed(monkeypatch):
    right = softly.softmax
    monkeypatch.setattr(
        softly,
        "softmax",
        lambda x, scale, bias: right(x, scale=scale, bias=bias + (bias - bias.detach()) / 8),
    )
    assert admitted(first("models", "training step"))[1].failure.startswith("wrong result")


def test_a_peer_that_overwrites_its_logits_is_checked_and_spoils_no_other(monkeypatch):
    def liger(label_smoothing, softcap, lse_square_scale):
        def loss_of(x, ids):
            options = {"label_smoothing": label_smoothing, "softcap": softcap, "z_loss": lse_square_scale}
            return softly.cross_entropy(x.detach(), ids, inplace_gradient=True, **options)

        return loss_of

    monkeypatch.setitem(
        sys.modules, "liger_kernel.transformers", SimpleNamespace(LigerCrossEntropyLoss=liger)
    )
    work = first("models", "label_smoothing")
    contenders, measurement, slots = admitted(work, "liger")
    assert list(contenders) == ["softly", "liger"], measurement
    assert torch.equal(slots[0][0], slots_of(shrunken(work))[0][0])
    assert "last axis" in admitted(first("models", "cross_entropy", "axis 1"), "liger")[1].left_out["liger"]


def test_only_the_first_call_without_waits_reads_values_on_the_host():
    call = without_waits(lambda x, ids: x * ids.sum().item() if ids.min() >= 0 else None)
    assert call(torch.ones(1), torch.tensor([1, 2])) == 3
    assert call(torch.ones(1), torch.empty(2, device="meta")) == 3  # it has no values to read


def test_the_lead_is_over_the_fastest_peer_and_a_named_peer_counts_in_its_fastest_form():
    case = next(case for case in cases_of("segments", []) if "pyg" in case.targets)
    measured = Measurement({"softly": 1}, {"softly": 1, "pyg index": 1.3, "pyg ptr": 2, "compiled": 0.9})
    record = judge("segments", case, measured, None, "")
    assert (record["metrics"]["pyg"], record["metrics"]["lead"]) == (1.3, 0.9)
    assert [target["met"] for target in record["targets"].values()] == [True, False]


def test_warming_runs_the_named_peers_that_a_case_has(graphs):
    work, measurement = shrunken(MODELS[0].workload), Measurement()
    run_once(work, slots_of(work)[0], ["compiled", "liger"], measurement)
    assert (len(graphs), measurement.left_out) == (1, {})


def test_warming_reaches_each_case_once_survives_a_crash_and_leaves_no_process(monkeypatch, capsys):
    works, compiled, alive = [case.workload for case in MODELS], [], set()

    class Worker:
        def __init__(self, _first, peers, warmers):
            assert (peers, warmers) == (["compiled"], 3)
            self.usable = True
            alive.add(self)

        def measure(self, work, _timeout):
            assert self.usable
            compiled.append(work)
            self.usable = work != works[1]
            return Measurement(failure="" if self.usable else "a crash")

        def close(self):
            alive.remove(self)

    monkeypatch.setattr(warm, "Worker", Worker)
    warm.warm(2 * works, ["pytorch", "compiled"], jobs=3, timeout=1)
    assert (len(compiled), set(compiled), alive) == (len(works), set(works), set())
    assert "1 not compiled: a crash" in capsys.readouterr().err
