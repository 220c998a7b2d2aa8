"""The package as a whole: importing it, its back ends, its threads and what it exports."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import softly
from support import ROOT, assert_right, assert_runs, logits


def test_importing_and_calling_load_no_framework_and_no_gpu_driver():
    process = assert_runs(
        "import sys, softly\n"
        "softly.softmax([1, 2])\n"
        "softly.sample(sys.modules['numpy'].zeros(2, 'float32'))\n"
        "softly.cross_entropy([1, 2], 0), softly.token_stats([1, 2], 0)\n"
        "assert not {'torch', 'cupy', 'jax', 'ml_dtypes'} & set(sys.modules)\n"
        "loaded = open('/proc/self/maps').read()\n"
        "assert 'libcuda.so' not in loaded and 'libvulkan.so' not in loaded"
    )
    assert process.stdout + process.stderr == ""


def test_the_version_is_that_of_the_library():
    assert f"project(softly VERSION {softly.__version__} " in (ROOT / "CMakeLists.txt").read_text()


def test_the_package_is_typed():
    folder = Path(softly.__file__).parent
    assert (folder / "py.typed").exists()
    stub = (folder / "_core.pyi").read_text()
    assert [name for name in dir(softly._core) if name[0] != "_" and name not in stub] == []


def test_the_module_exports_only_its_entry_point():
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", softly._core.__file__]
    assert subprocess.check_output(command, text=True).split() == ["PyInit__core"]


def test_a_back_end_works_if_it_is_listed_and_says_why_if_not():
    listed = softly.backends()
    assert listed[0] == "cpu"
    if "vulkan" not in listed:
        with pytest.raises(RuntimeError, match=r"vulkan back end is unavailable: \w"):
            softly.softmax(logits(2), backend="vulkan")
    if "cuda" in listed:
        assert softly.softmax([0, 0], backend="cuda").tolist() == [0.5, 0.5]
    else:
        for x in ([0, 0], []):
            with pytest.raises(RuntimeError, match=r"cuda back end is unavailable: \w"):
                softly.softmax(x, backend="cuda")


def test_a_driver_that_is_too_old_is_named_as_the_reason(tmp_path, monkeypatch):
    if "built without" in softly._backends.describe("cuda")[1]:
        pytest.skip("softly was built without CUDA")
    source = "int cuDriverGetVersion(int* v) { *v = 11040; return 0; } int cuInit(unsigned f) { return f; }"
    subprocess.run(
        ["cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=source, text=True, check=True
    )
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    printed = assert_runs("import softly; print(softly._backends.describe('cuda')[1])").stdout
    assert re.search(r"too old, as it runs only CUDA 11\.4; .* needs driver 5\d\d or later", printed)


def test_the_thread_count_can_be_set_and_restored():
    default = softly.get_num_threads()
    softly.set_num_threads(default + 1)
    assert softly.get_num_threads() == default + 1
    softly.set_num_threads(0)
    assert softly.get_num_threads() == default
    with pytest.raises(ValueError, match="count is -1"):
        softly.set_num_threads(-1)
    with pytest.raises(TypeError, match="count is None"):
        softly.set_num_threads(None)


@pytest.mark.parametrize("function", [softly.softmax, softly.sample])
def test_a_long_call_lets_other_threads_run(function):
    x, go, ran = logits(256, 4096), threading.Event(), []
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    other.start()
    out = function(x)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # from here on, only a call that gives up the GIL lets the other thread in
    try:
        go.set()
        assert any(function(x, out=out) is out and ran for _ in range(500))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_calls_from_many_threads_do_not_mix(backend):
    inputs = [logits(64, 1024, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: softly.softmax(x, backend=backend), inputs))
    for x, result in zip(inputs, results, strict=True):
        assert_right("softmax", x, result)


def test_calls_and_refusals_keep_no_references():
    x, out = logits(3, 4), np.empty((3, 4), np.float32)
    before = sys.getrefcount(x), sys.getrefcount(out)
    for _ in range(10):
        softly.softmax(x, out=out)
        with pytest.raises(ValueError, match="axis"):
            softly.softmax(x, 5, out=out)
    assert (sys.getrefcount(x), sys.getrefcount(out)) == before
    result = softly.softmax(x)
    assert sys.getrefcount(result) == before[1]


def test_sampling_and_its_refusals_keep_no_references():
    arrays = {"logits": logits(3, 4), "out": np.empty(3, int), "top_k": np.ones(3, int)}
    before = [sys.getrefcount(array) for array in arrays.values()]
    for function in (softly.sample, softly.sample_details):
        function(**arrays)
        with pytest.raises(ValueError, match="top_p"):
            function(**arrays, top_p=2)
    assert [sys.getrefcount(array) for array in arrays.values()] == before
    fields = list(softly.sample_details(arrays["logits"], top_n=1, probs=True))
    assert {sys.getrefcount(field) for field in fields} == {before[0]}


@pytest.mark.parametrize(
    "call", ["softly.softmax(x)", "softly.sample(x)", "softly.cross_entropy(x, [0] * 512)"]
)
def test_python_exits_cleanly_while_a_daemon_thread_is_inside_a_call(call):
    process = assert_runs(
        "import threading, numpy, softly\n"
        "x, began = numpy.zeros((512, 4096), 'float32'), threading.Event()\n"
        "def work():\n"
        f"    while True: {call}, began.set()\n"
        "threading.Thread(target=work, daemon=True).start()\n"
        "began.wait()"
    )
    assert process.stderr == ""


def test_a_numpy_with_another_binary_interface_is_refused():
    process = assert_runs(
        "import ctypes, numpy, softly\n"
        "version = ctypes.CFUNCTYPE(ctypes.c_uint)(lambda: 0x03000000)\n"
        "table = (ctypes.c_void_p * 400)(ctypes.cast(version, ctypes.c_void_p))\n"
        "function = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)\n"
        "capsule = function(('PyCapsule_New', ctypes.pythonapi))\n"
        "numpy.empty.__self__._ARRAY_API = capsule(table, None, None)\n"
        "try: softly.softmax([1.0])\n"
        "except RuntimeError as error: print(error)"
    )
    assert "has the ABI 0x3000000" in process.stdout
