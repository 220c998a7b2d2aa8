"""Programs rely on the public names and signatures in signatures.txt. A line there may only gain keywords."""

import importlib
import inspect
from pathlib import Path

import pytest

import softly

torch = pytest.importorskip("torch")

LINES = Path(__file__).with_name("signatures.txt").read_text().splitlines()
MODULES = [
    "softly",
    "softly.scipy",
    "softly.jax",
    "softly.torch",
    "softly.distributed",
    "softly.transformers",
]


def signatures(module):
    for name in sorted(set(module.__all__) - {"__version__"}):
        signature = inspect.signature(getattr(module, name))
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        line = f"{module.__name__}.{name}{inspect.Signature(bare)}"
        yield line.replace("**settings", ", ".join(softly._sampling._Settings.__annotations__))


@pytest.mark.parametrize("name", MODULES)
def test_the_signatures_are_those_that_are_pinned(name):
    pinned = [line for line in LINES if line.partition("(")[0].rpartition(".")[0] == name]
    assert list(signatures(importlib.import_module(name))) == pinned


def schemas():
    names = torch._C._dispatch_get_all_op_names()
    operators = sorted(name.removeprefix("softly::") for name in names if name.startswith("softly::"))
    return [str(getattr(torch.ops.softly, name).default._schema) for name in operators]


def test_so_are_the_operators_that_exported_programs_name():
    assert softly.torch  # which registers them
    assert schemas() == [line for line in LINES if line.startswith("softly::")]
