"""Julia and Zig call an installed softly."""

import shutil

import pytest

from outside import ROOT, run

TOOLS = ROOT / ".venv/bindings/bin"
JULIA = (TOOLS / "julia", "--startup-file=no", f"--project={ROOT / 'julia'}")


@pytest.fixture(scope="module")
def julia_output(library):
    return run(*JULIA, ROOT / "julia/test/runtests.jl", SOFTLY_LIBRARY=library)


@pytest.mark.parametrize("part", ["host memory", "device memory", "ChainRulesCore"])
def test_the_julia_package_passes_its_tests(part, julia_output):
    if f"{part}: skipped" in julia_output:
        pytest.skip(f"needs {part}")
    assert "Test Summary" in julia_output


def test_the_julia_example_finds_the_library_on_the_path(search_paths):
    assert "worst error" in run(*JULIA, ROOT / "examples/half_columns.jl", **search_paths)


@pytest.fixture(scope="module")
def zig_output(search_paths, tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples/zig", tmp_path_factory.mktemp("zig") / "example")
    run(TOOLS / "zig", "fmt", "--check", folder)
    return run(TOOLS / "zig", "build", "run", cwd=folder, **search_paths)


@pytest.mark.parametrize("place", ["host memory", "device memory"])
def test_the_zig_example_is_right(place, zig_output):
    if f"{place}: skipped" in zig_output:
        pytest.skip("needs a GPU")
    assert f"{place}: right" in zig_output
