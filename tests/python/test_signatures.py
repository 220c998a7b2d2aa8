"""Programs rely on the public names and signatures in signatures.txt. A line there may only gain keywords."""

import importlib
import inspect
from pathlib import Path

import pytest

import softly

MODULES = ["softly", "softly.scipy", "softly.torch", "softly.distributed", "softly.transformers"]


def signatures(module):
    for name in sorted(set(module.__all__) - {"__version__"}):
        signature = inspect.signature(getattr(module, name))
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        line = f"{module.__name__}.{name}{inspect.Signature(bare)}"
        yield line.replace("**settings", ", ".join(softly._sampling._Settings.__annotations__))


@pytest.mark.parametrize("name", MODULES)
def test_the_signatures_are_those_that_are_pinned(name):
    pytest.importorskip("torch")
    lines = Path(__file__).with_name("signatures.txt").read_text().splitlines()
    pinned = [line for line in lines if line.partition("(")[0].rpartition(".")[0] == name]
    assert list(signatures(importlib.import_module(name))) == pinned
