"""The Python examples in the README and the docs run. A page's blocks share their variables."""

import re

import pytest

from support import ROOT, assert_runs, pytorch_geometric

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
USES_GPU = re.compile(r"""["']cuda["':]|\.cuda\b|\bcupy\b""")


def programs():
    """For each page, the blocks that run anywhere; and all of its blocks, if some need a GPU."""
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")]):
        blocks = BLOCK.findall(page.read_text())
        anywhere = [block for block in blocks if not USES_GPU.search(block)]
        if anywhere:
            marks = [pytest.mark.vulkan] if 'backend="vulkan"' in "".join(anywhere) else []
            yield pytest.param(anywhere, id=page.name, marks=marks)
        if anywhere != blocks:
            yield pytest.param(blocks, id=f"{page.name}-gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize("blocks", list(programs()))
def test_the_examples_run(blocks, tmp_path):
    if "import torch_geometric" in "".join(blocks):
        pytorch_geometric()
    assert_runs("\n".join(blocks), cwd=tmp_path)
