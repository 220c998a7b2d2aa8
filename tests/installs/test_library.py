"""The C library works from outside the checkout, however a project takes it in."""

import re
import shlex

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
