"""The C library works from outside the checkout, however a project takes it in."""

import os
import re
import shlex
from pathlib import Path

import pytest

from outside import ROOT, build_and_run_consumer, run


def test_cmake_finds_an_installation_that_was_moved(prefix):
    build_and_run_consumer(f"-DCMAKE_PREFIX_PATH={prefix}")


def test_pkg_config_finds_it_too(search_paths):
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "softly", **search_paths))
    run("cc", ROOT / "tests/c/from_c.c", *flags, "-lm")
    run("./a.out", **search_paths)


def test_it_exports_the_pinned_functions_and_nothing_else(library):
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    pinned = re.findall(r"FUNCTION\([^,]+,\s+(softly_\w+)", (ROOT / "tests/c/abi.c").read_text())
    assert sorted(exported) == sorted(pinned)


def test_it_links_only_to_the_runtimes_of_the_compiler(library):
    [module] = ROOT.glob("build/dev/python/softly/_core.*.so")
    for binary in (library, module):
        needed = set(re.findall(r"NEEDED\s+(?:lib)?([\w+]+)", run("objdump", "-p", binary)))
        assert "c" in needed
        assert needed <= {"c", "m", "dl", "rt", "pthread", "ld", "gcc_s", "stdc++", "gomp", "omp"}


@pytest.mark.parametrize("openmp", ["ON", "OFF"])
def test_a_program_takes_only_the_families_that_it_calls_from_the_static_library(openmp):
    """The kernels are tested elsewhere, so they are built for one instruction set."""
    options = [
        "-DBUILD_SHARED_LIBS=OFF",
        f"-DSOFTLY_OPENMP={openmp}",
        "-DSOFTLY_CUDA=OFF",
        "-DSOFTLY_VULKAN=OFF",
    ]
    options += ["-DSOFTLY_CPU_NATIVE=ON", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache", "-DSOFTLY_WERROR=ON"]
    build, prefix = ROOT / f"build/static-{openmp}", Path.cwd() / "prefix"
    run("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *options)
    run("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)))
    run("cmake", "--install", build, "--prefix", prefix)
    [library] = prefix.glob("lib*/**/libsoftly.*")
    assert library.name == "libsoftly.a"
    build_and_run_consumer(
        f"-DCMAKE_PREFIX_PATH={prefix}", CFLAGS=f"-DSOFTLY_HAS_OPENMP={int(openmp == 'ON')}"
    )

    flags = shlex.split(
        run("pkg-config", "--cflags", "--libs", "softly", PKG_CONFIG_PATH=library.parent / "pkgconfig")
    )
    Path("one.c").write_text(
        "#include <softly/softly.h>\nint main(void) { return !softly_softmax(0, 0, 0, 0); }"
    )
    run("cc", "one.c", *flags)
    run("./a.out")
    symbols = run("nm", "--demangle", "a.out")
    families = ["SoftmaxJob", "LossJob", "DivergenceProblem", "SampleJob", "SegmentJob"]
    assert [name for name in families if name in symbols] == ["SoftmaxJob"]
    assert all(name in run("nm", "--demangle", library) for name in families)
    assert ("GOMP_" in symbols) == (openmp == "ON")
