"""Clang builds softly as a part of another project."""

import shutil
from pathlib import Path

from outside import ROOT, build_and_run_consumer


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
