"""The examples run, and what they show is true."""

import re
import runpy

import pytest

import softly
from support import ROOT, python, pytorch_geometric


@pytest.mark.usefixtures("torch_has_the_gpu")
@pytest.mark.parametrize(
    "arguments",
    [
        "--device cpu --batch 3 --length 24",
        pytest.param("--device cuda --random --batch 4 --length 300", marks=pytest.mark.gpu),
    ],
)
def test_a_model_with_softly_in_its_attention_matches_the_stock_one(arguments):
    pytest.importorskip("transformers")
    process = python(ROOT / "examples" / "attention.py", "--repeats", 1, *arguments.split())
    assert process.returncode == 0, process.stdout + process.stderr
    differences = re.findall(r"(?:logits|gradients): (\S+)", process.stdout)
    # No difference at all would mean that the same code ran twice.
    assert [0 < float(difference) <= 1e-4 for difference in differences] == [True, True]
    assert "time saved" in process.stdout


@pytest.fixture(scope="module")
def decode():
    pytest.importorskip("transformers")
    return runpy.run_path(str(ROOT / "examples" / "decode.py"))["main"]


def test_decoding_gives_each_request_its_own_text_and_greedy_ones_the_stock_text(decode, capsys):
    assert decode(["--steps", "8"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("the same as the stock generate") == 2
    assert len(set(re.findall(r"""^  ['"].*""", printed, re.MULTILINE))) == 6


def test_decoding_fails_if_the_greedy_text_is_not_the_stock_text(decode, capsys, monkeypatch):
    monkeypatch.setattr(softly, "sample", lambda logits, **_: logits.argmin(-1))
    assert decode(["--steps", "1"]) == 1
    assert "DIFFERENT FROM the stock generate" in capsys.readouterr().out


def test_speculation_gives_the_same_text_in_fewer_runs(capsys):
    pytest.importorskip("transformers")
    assert runpy.run_path(str(ROOT / "examples" / "speculate.py"))["main"](["--steps", "12"]) == 0
    plain, speculative = map(int, re.findall(r"(\d+) runs", capsys.readouterr().out))
    assert speculative < plain == 12


@pytest.fixture(scope="module")
def finetune():
    pytest.importorskip("transformers")
    return runpy.run_path(str(ROOT / "examples" / "finetune.py"))["main"]


def test_fine_tuning_follows_the_stock_loss_curve_downwards(finetune, capsys):
    assert finetune(["--batch", "2", "--length", "16", "--steps", "3"]) == 0
    printed = capsys.readouterr().out
    first, second, third = map(float, re.findall(r"softly's (\S+)", printed))
    assert first > second > third
    assert len(re.findall(r"ms a step, peak memory [1-9]", printed)) == 2


def test_fine_tuning_fails_if_only_the_gradient_is_wrong(finetune, capsys, monkeypatch):
    right = softly.linear_cross_entropy

    def with_twice_the_gradient(hidden, *others, **options):
        return right(2 * hidden - hidden.detach(), *others, **options)

    monkeypatch.setattr(softly, "linear_cross_entropy", with_twice_the_gradient)
    assert finetune(["--batch", "1", "--length", "4", "--steps", "2"]) == 1
    assert "LEAVES the stock curve" in capsys.readouterr().out


@pytest.fixture(scope="module")
def distil():
    pytest.importorskip("transformers")
    return runpy.run_path(str(ROOT / "examples" / "distil.py"))["main"]


def test_distillation_follows_the_stock_loss_curve_downwards(distil, capsys):
    assert distil(["--batch", "2", "--steps", "3"]) == 0
    first, second, third = map(float, re.findall(r"softly's (\S+)", capsys.readouterr().out))
    assert first > second > third


def test_distillation_fails_if_only_the_gradient_is_wrong(distil, monkeypatch):
    right = softly.linear_kl_divergence
    monkeypatch.setattr(
        softly, "linear_kl_divergence", lambda a, b, c, d, **more: right(a, b, c.detach(), d, **more)
    )
    assert distil(["--batch", "1", "--steps", "2"]) == 1


@pytest.fixture(scope="module")
def graph_attention():
    pytorch_geometric()
    return runpy.run_path(str(ROOT / "examples" / "graph_attention.py"))["main"]


@pytest.mark.usefixtures("torch_has_the_gpu")
def test_graph_attention_learns_as_it_does_with_pytorch_geometric(graph_attention, backend, capsys):
    assert graph_attention(["--nodes", "1000", "--steps", "10", "--device", backend]) == 0
    losses = [float(loss) for loss in re.findall(r"softly's (\S+)", capsys.readouterr().out)]
    assert losses[-1] < losses[0] / 2


def test_graph_attention_fails_if_only_the_gradient_is_wrong(graph_attention, monkeypatch):
    right = softly.segment_softmax
    monkeypatch.setattr(softly, "segment_softmax", lambda x, **groups: right(x.detach(), **groups))
    assert graph_attention(["--nodes", "100", "--steps", "2"]) == 1


def test_a_flax_model_trains_to_the_same_loss_and_learns_its_task(backend, jax_device, monkeypatch):
    pytest.importorskip("flax")
    pytest.importorskip("jax", "0.8")
    monkeypatch.setenv("JAX_PLATFORMS", backend)
    process = python(ROOT / "examples" / "flax_transformer.py")
    assert process.returncode == 0, process.stdout + process.stderr
    assert "the losses agree" in process.stdout
    assert int(re.findall(r"(\d+)% of the drawn", process.stdout)[0]) > 90
