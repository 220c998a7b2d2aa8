"""The Python package installs into a new environment, and works from outside the checkout."""

import sys
from pathlib import Path

import pytest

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


@pytest.fixture(scope="module")
def source_distribution(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(
        sys.executable, "-c", f"from scikit_build_core.build import *; build_sdist({str(folder)!r})", cwd=ROOT
    )
    [archive] = folder.glob("softly-*.tar.gz")
    return archive


def install_and_use(requirement):
    run(sys.executable, "-m", "venv", "new")
    run("new/bin/pip", "install", requirement, **QUICKLY)
    run("new/bin/python", "-c", USE)
    assert "cpu" in run("new/bin/softly", "info")


def test_a_wheel_is_built_from_the_source_distribution(source_distribution):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", source_distribution, **QUICKLY)
    [wheel] = Path().glob("softly-*.whl")
    install_and_use(wheel)


def test_pip_installs_from_git(source_distribution):
    # A repository of its own has what is not committed yet too.
    run("tar", "xf", source_distribution, "--one-top-level=repository", "--strip-components=1")
    git = ("git", "-C", "repository", "-c", "user.name=softly", "-c", "user.email=")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *command)
    install_and_use(f"git+{Path('repository').absolute().as_uri()}")
