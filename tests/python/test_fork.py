"""A forked child gets its results, whenever softly is loaded, and keeps its threads where that is safe."""

from pathlib import Path

import pytest

import softly
from support import assert_runs

# The alarm ends a child that waits for threads it does not have. Its name is one that is hard to parse.
FORK = """
import ctypes, os, signal, sys
if os.fork() != 0:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(60)
open("/proc/self/comm", "w").write("a) 0 0\\n(b")
"""

USE_OPENMP = """
import ctypes
openmp = ctypes.CDLL("libgomp.so.1")
openmp.GOMP_parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None), None, 2, 0)
"""

CALL = """
import numpy, softly
softly.set_num_threads(2)
assert (softly.softmax(numpy.zeros((1024, 1024), "float32")) == 1 / 1024).all()
print(softly.get_num_threads())
"""


def threads_after(*steps):
    return int(assert_runs("".join(steps)).stdout.split()[-1])


def test_a_child_that_first_imports_softly_after_a_threaded_pytorch_call_gets_the_result():
    pytest.importorskip("torch")
    use_torch = "import torch; torch.set_num_threads(2); torch.zeros(1024, 1024).softmax(-1)"
    assert threads_after(use_torch, FORK, CALL) == 1


def test_a_child_keeps_its_threads_if_its_parent_had_no_openmp():
    assert threads_after(FORK, CALL) == 2


def test_a_process_that_was_not_forked_keeps_its_threads_beside_another_user_of_openmp():
    assert threads_after(USE_OPENMP, CALL) == 2


@pytest.mark.parametrize(("parent", "threads"), [(USE_OPENMP, 1), ("", 2)], ids=["openmp", "none"])
def test_the_c_library_does_the_same_when_a_child_opens_it(parent, threads):
    library = Path(softly._core.__file__).parents[2] / "libsoftly.so"
    if not library.exists():
        pytest.skip("needs the C library of the same build")
    ask = f"c = ctypes.CDLL({str(library)!r}); c.softly_set_num_threads(2); print(c.softly_get_num_threads())"
    assert threads_after(parent, FORK, ask) == threads
