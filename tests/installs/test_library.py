"""The C library works from outside the checkout, however a project takes it in."""

import os
import re
import shlex
import shutil
from pathlib import Path

from outside import ROOT, run


def build_and_run_consumer(*arguments, **variables):
    log = run(
        "cmake", "-S", ROOT / "tests/installs/consumer", "-B", ".", "-G", "Ninja", *arguments, **variables
    )
    run("cmake", "--build", ".", "--parallel", len(os.sched_getaffinity(0)), **variables)
    run("./from_c")
    run("./from_cpp")
    return log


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


def test_clang_builds_it_as_a_subdirectory_without_the_tools_of_cuda_or_vulkan(monkeypatch):
    tools = Path("tools").absolute()
    tools.mkdir()
    for name in ("cmake", "ninja", "sh", "ar", "ranlib", "ld", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    compilers = {"CC": shutil.which("clang"), "CXX": shutil.which("clang++")}
    for name in ("CUDACXX", "CUDA_PATH", "VULKAN_SDK"):
        monkeypatch.delenv(name, raising=False)
    log = build_and_run_consumer(
        f"-DSOFTLY_SOURCE={ROOT}",
        "-DSOFTLY_WERROR=ON",
        "-DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF",
        PATH=tools,
        **compilers,
    )
    assert "building without CUDA" in log
    assert "building without Vulkan" in log
