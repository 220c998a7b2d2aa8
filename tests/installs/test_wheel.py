"""The wheel of ./dev release is small, says what it bundles, and runs on two Pythons with no compiler."""

import re
import zipfile
from pathlib import Path

import pytest

from outside import ROOT, run

USE = """
import pathlib, shutil, sys, numpy, softly
assert not any(map(shutil.which, ["cc", "c++", "gcc", "g++", "clang", "nvcc"]))
folder = pathlib.Path(softly.__file__).parent
assert folder.is_relative_to(sys.prefix)
assert str(folder / "libgomp.so.1") in pathlib.Path("/proc/self/maps").read_text()
for backend in softly.backends():
    assert numpy.allclose(softly.softmax(numpy.ones((512, 256), "f"), backend=backend), 1 / 256)
assert softly.sample(numpy.float32([0, 50, 0]), seed=1, step=0) == 1
try:
    softly.softmax([1.0], 3)
except ValueError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def wheel():
    [found] = ROOT.glob("dist/*.whl")
    return found


def test_it_is_one_small_file_for_old_systems_and_new_pythons(wheel):
    assert wheel.name.endswith("-cp312-abi3-manylinux_2_28_x86_64.whl")
    assert wheel.stat().st_size < 40_000_000
    [glibc] = re.findall(
        r'following\s+platform\s+tag:\s+"manylinux_2_(\d+)_x86_64"', run("auditwheel", "show", wheel)
    )
    assert int(glibc) <= 28
    module = zipfile.ZipFile(wheel).extract("softly/_core.abi3.so")
    assert re.findall(r"path: \[(.*)\]", run("readelf", "--dynamic", module)) == ["$ORIGIN"]


@pytest.mark.parametrize(
    "owner", ["NVIDIA", "Free Software Foundation", "Wenzel Jakob", "Thibaut Goetghebuer-Planchon", "Khronos"]
)
def test_it_carries_the_notices_of_what_it_bundles(wheel, owner):
    assert any(owner in notice.read_text() for notice in zipfile.Path(wheel, "softly/notices/").iterdir())


@pytest.mark.parametrize("python", ["manylinux", "later-python"])
def test_it_installs_and_runs_without_a_compiler(wheel, python):
    run(ROOT / ".venv" / python / "bin/python", "-m", "venv", "new")
    bare = {"PATH": Path.cwd() / "new/bin", "CC": "", "CXX": ""}
    run("new/bin/pip", "install", "--only-binary", ":all:", wheel, **bare)
    assert "axis is 3" in run("new/bin/python", "-c", USE, **bare)
    assert "built without" not in run("new/bin/softly", "info", **bare)
