"""The Python package installs into a new environment, and works from outside the checkout."""

import sys
from pathlib import Path

from outside import ROOT, run

# The kernels are tested elsewhere. Leaving out CUDA and the optimiser saves most of an hour.
QUICKLY = {"CMAKE_ARGS": "-DSOFTLY_CUDA=OFF", "SKBUILD_CMAKE_BUILD_TYPE": "None"}

USE = """
import pathlib, sys, softly, softly.scipy
folder = pathlib.Path(softly.__file__).parent
assert folder.is_relative_to(sys.prefix) and (folder / "py.typed").exists()
assert str(folder / "libgomp.so.1") in pathlib.Path("/proc/self/maps").read_text()
assert softly.softmax([3, 3]).tolist() == [0.5, 0.5]
"""


def test_pip_installs_from_a_git_repository_that_holds_the_source_distribution():
    """One build shows both that the distribution is whole, and that pip can build a wheel from git."""
    here = Path.cwd()
    run(sys.executable, "-c", f"from scikit_build_core.build import *; build_sdist({str(here)!r})", cwd=ROOT)
    [archive] = here.glob("softly-*.tar.gz")
    run("tar", "xf", archive, "--one-top-level=repository", "--strip-components=1")
    git = ("git", "-C", "repository", "-c", "user.name=softly", "-c", "user.email=")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *command)
    run(sys.executable, "-m", "venv", "new")
    run("new/bin/pip", "install", f"git+{(here / 'repository').as_uri()}", **QUICKLY)
    run("new/bin/python", "-c", USE)
    assert "cpu" in run("new/bin/softly", "info")
