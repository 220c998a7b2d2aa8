"""backend="vulkan" takes host arrays there and back, and says clearly when it cannot."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import softly
from attention_cases import CASES, SHAPE, expected
from softly._cli import main
from support import OPERATIONS, assert_right, assert_runs, logits, python

pytestmark = pytest.mark.vulkan

X = logits(30, 200)


@pytest.fixture(autouse=True)
def validated(capfd):
    """The validation layers watch softly's own device, and anything that they print fails the test."""
    softly.explain(X, backend="vulkan")
    assert "VkLayer_khronos_validation" in Path("/proc/self/maps").read_text()
    yield
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_each_operation_and_type_is_right_along_each_axis(operation, dtype):
    x = logits(5, 7, 33, dtype=dtype)
    for axis in (0, 1, 2, None):
        result = getattr(softly, operation)(x, axis, backend="vulkan")
        assert result.dtype == x.dtype
        assert_right(operation, x, result, axis)


@pytest.mark.parametrize("case", CASES)
def test_each_option_means_what_it_says(case):
    x = logits(*SHAPE)
    for operation in OPERATIONS:
        result = getattr(softly, operation)(x, -1, backend="vulkan", **CASES[case])
        np.testing.assert_allclose(result, expected(operation, x, CASES[case]), rtol=1e-5, atol=1e-6)


def test_a_view_is_computed_in_place_and_its_neighbours_stay():
    whole = X.copy()
    view = whole[::-1, 1::2]
    assert softly.softmax(view, out=view, backend="vulkan") is view
    assert_right("softmax", X[::-1, 1::2], view)
    np.testing.assert_array_equal(whole[:, ::2], X[:, ::2])


def test_an_array_larger_than_the_staging_buffer_arrives_whole():
    x = logits(1100, 4096)
    assert_right("softmax", x, softly.softmax(x, backend="vulkan"))


def test_empty_arrays_and_single_numbers_work():
    assert softly.softmax(X[:0], backend="vulkan").shape == (0, 200)
    assert softly.logsumexp(X[:2, :0], -1, backend="vulkan").tolist() == [-np.inf, -np.inf]
    assert softly.softmax(np.float32(3), backend="vulkan") == 1


def test_a_tensor_on_the_cpu_comes_back_as_one():
    torch = pytest.importorskip("torch")
    result = softly.softmax(torch.from_numpy(X), backend="vulkan")
    assert_right("softmax", X, result.numpy())


def test_calls_from_many_threads_do_not_mix():
    inputs = [logits(8, 1024, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: softly.softmax(x, backend="vulkan"), inputs))
    for x, result in zip(inputs, results, strict=True):
        assert_right("softmax", x, result)


def test_explain_names_a_strategy_for_each_kind_of_row():
    assert softly.explain(X, backend="vulkan").startswith("held rows")
    assert softly.explain(X, 0, backend="vulkan").startswith("held columns")
    assert softly.explain(logits(50257), backend="vulkan").startswith("split rows")


def test_float64_is_refused_by_name_before_anything_is_copied():
    vast = np.broadcast_to(0.0, (1 << 20, 1 << 20))
    with pytest.raises(TypeError, match="x has type f64; on the vulkan back end it must be f16, bf16 or f32"):
        softly.logsumexp(vast, -1, backend="vulkan")


def test_an_array_too_large_for_the_device_is_refused_and_the_next_call_works():
    vast = np.lib.stride_tricks.sliding_window_view(np.zeros(1 << 21, np.float32), 1 << 20)
    with pytest.raises(MemoryError, match="out of vulkan device memory"):
        softly.logsumexp(vast, -1, backend="vulkan")
    assert_right("softmax", X, softly.softmax(X, backend="vulkan"))


def test_the_command_line_takes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    assert main(["log-softmax", "x.npy", "--axis", "0", "--backend", "vulkan", "-o", "out.npy"]) == 0
    assert_right("log_softmax", X, np.load("out.npy"), 0)


def test_a_device_is_chosen_by_its_name(monkeypatch):
    listing = python("-m", "softly", "info").stdout.split("vulkan: available\n")[1]
    (chosen,) = [line for line in listing.splitlines() if line.endswith(", chosen")]
    monkeypatch.setenv("SOFTLY_VULKAN_DEVICE", chosen.split()[1])
    assert_right("softmax", X, softly.softmax(X, backend="vulkan"))
    monkeypatch.setenv("SOFTLY_VULKAN_DEVICE", "abacus")
    with pytest.raises(RuntimeError, match=r"SOFTLY_VULKAN_DEVICE is 'abacus'.*The devices are:\n0: "):
        softly.softmax(X, backend="vulkan")


@pytest.mark.parametrize(
    ("variable", "reason"),
    [("LD_LIBRARY_PATH", "there is no Vulkan loader"), ("VK_ICD_FILENAMES", "found no working driver")],
)
def test_without_a_loader_or_a_driver_it_says_so_and_the_cpu_works(variable, reason, tmp_path, monkeypatch):
    (tmp_path / "libvulkan.so.1").touch()
    np.save(tmp_path / "x.npy", X)
    monkeypatch.delenv("VK_DRIVER_FILES", raising=False)  # it outranks VK_ICD_FILENAMES
    monkeypatch.setenv(variable, str(tmp_path))
    process = python("-m", "softly", "softmax", tmp_path / "x.npy", "--backend", "vulkan")
    assert process.returncode == 1
    assert reason in process.stderr
    assert_runs("import softly\nassert 'vulkan' not in softly.backends()\nassert softly.softmax(1) == 1")


def test_a_forked_child_is_refused_and_does_not_hang():
    process = assert_runs(
        "import os, numpy, softly\n"
        "x = numpy.zeros(2, 'float32')\n"
        "softly.explain(x, backend='vulkan')\n"
        "if os.fork() == 0:\n"
        "    try:\n"
        "        softly.softmax(x, backend='vulkan')\n"
        "    except RuntimeError as error:\n"
        "        print(error, flush=True)\n"
        "    os._exit(0)\n"
        "os.wait()"
    )
    assert "this process was forked" in process.stdout
