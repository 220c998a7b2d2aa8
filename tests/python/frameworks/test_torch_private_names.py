"""softly works without any one of the private names of PyTorch that it uses."""

import re

import pytest

from support import ROOT, assert_runs

pytest.importorskip("torch")

from softly._torch.private import _FOUND, _PATHS

# PyTorch needs its own names, so each is hidden from softly's search alone. A child is forked for each, after
# the slow imports and before any thread starts.
PROGRAM = """
import builtins, os, sys, traceback
import torch, torch._dynamo

def check(path):
    hidden = path.rpartition(".")[2]
    def search(owner, name, *default):
        is_softly = sys._getframe(1).f_globals["__name__"] == "softly._torch.private"
        return default[0] if is_softly and default and name == hidden else real(owner, name, *default)
    real, builtins.getattr = getattr, search
    import softly, softly._torch.private as private
    builtins.getattr = real
    assert list(private._FOUND.values()).count(None) == 1

    device = "cuda" if torch.cuda.is_available() and "cuda" in softly.backends() else "cpu"
    x = torch.linspace(-2, 3, 12, device=device).view(3, 4).requires_grad_()
    target = torch.tensor([0, 3, 1], device=device)
    close = torch.testing.assert_close
    close(softly.softmax(x.detach()), x.softmax(-1))
    close(torch.vmap(softly.log_softmax)(x), x.log_softmax(-1))
    assert softly.sample(x, temperature=0).tolist() == [3, 3, 3]
    [wanted] = torch.autograd.grad(torch.nn.functional.cross_entropy(x, target), x)
    for in_place in (False, True):
        def loss(x):
            return softly.cross_entropy(x * 1, target, inplace_gradient=in_place)
        close(torch.autograd.grad(loss(x), x)[0], wanted)
        close(torch.func.grad(loss)(x), wanted)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x.detach(), x.detach())
        close(*map(torch.autograd.forward_ad.unpack_dual, (softly.softmax(dual), dual.softmax(-1))))

for path in {paths}:
    if os.fork() == 0:
        try:
            check(path)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.wait()[1] == 0, path
"""


def test_this_pytorch_has_every_private_name():
    assert [name for name, found in _FOUND.items() if found is None] == []


def test_calls_work_with_each_private_name_missing():
    assert_runs(
        "import os; os.environ['PYTORCH_NVML_BASED_CUDA_CHECK'] = '1'\n"
        + PROGRAM.format(paths=list(_PATHS.values()))
    )


def test_no_other_file_has_a_private_name():
    private = re.compile(r"\btorch(\.\w+)*\._[A-Za-z]|from torch(\.\w+)* import _")
    files = [*(ROOT / "python").rglob("*.py"), *(ROOT / "python").rglob("*.cpp")]
    assert [file.name for file in files if private.search(file.read_text().replace("softly._torch", ""))] == [
        "private.py"
    ]
