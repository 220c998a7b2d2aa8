"""Runs clang-tidy on the C, C++ and CUDA files that have changed, or whose headers have, since they passed.

Usage, from the checkout: tidy.py BUILD FILE...
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
SETTINGS = [".clang-tidy", ".ci/tidy.py", ".ci/tidy_cuda.hpp", "requirements/lint.txt"]
OPENED_HEADER = re.compile(r"^\.+ (.*)\n", re.MULTILINE)  # as -H prints them
NOISE = re.compile(r"^\d+ warnings? generated.*\n", re.MULTILINE)


class Tidy:
    def __init__(self, build: Path) -> None:
        self.build = build
        self.entries = json.loads((build / "compile_commands.json").read_text())
        self.gcc_headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
        has_cuda = any(entry["file"].endswith(".cu") for entry in self.entries)
        self.cuda = Path(os.environ["CUDACXX"]).resolve().parents[1] if has_cuda else None
        self.has_vulkan = bool(self.commands("src/vulkan/backend.cpp"))

    def can_check(self, source: str) -> bool:
        """The stand-in for a back end is not built beside it, but needs nothing."""
        return bool(self.commands(source)) or source.endswith(("absent.cpp", "no_vulkan.cpp"))

    def commands(self, source: str) -> list[str]:
        return [entry["command"] for entry in self.entries if entry["file"] == str(ROOT / source)]

    def arguments(self, source: str) -> list[str]:
        if not source.endswith(".cu"):
            # omp.h is GCC's, and gives an attribute an argument that Clang does not take.
            openmp = [f"-idirafter{self.gcc_headers}", "-D__malloc__(deallocator)=__malloc__"]
            return [f"-p={self.build}", *(f"--extra-arg-before={flag}" for flag in openmp)]
        return [
            "--",
            "-xcuda",
            "-std=c++17",
            "--cuda-device-only",
            "--cuda-gpu-arch=sm_90",
            f"--cuda-path={self.cuda}",
            f"-isystem{self.cuda}/include/cccl",
            "-D_CG_CLUSTER_INTRINSICS_AVAILABLE",
            f"-include{ROOT}/.ci/tidy_cuda.hpp",
            f"-I{self.build}/tests/snippets",
            *(f"-I{ROOT}/{folder}" for folder in ("include", "src", "tests/cpp")),
        ]

    def digest(self, source: str, inputs: Sequence[str]) -> str:
        contents = [path.read_bytes() for name in [*SETTINGS, *inputs] if (path := ROOT / name).exists()]
        return hashlib.sha256(repr([contents, self.commands(source)]).encode()).hexdigest()

    def check(self, source: str) -> str:
        """Gives "unchanged", "passed" or "failed"."""
        stamp = self.build / "passed" / f"{source}.json"
        if stamp.exists():
            inputs, digest = json.loads(stamp.read_text())
            if digest == self.digest(source, inputs):
                return "unchanged"
        command = ["clang-tidy", "--quiet", "--extra-arg=-H", source, *self.arguments(source)]
        process = subprocess.run(command, capture_output=True, text=True, check=False)
        if process.returncode != 0:
            print(process.stdout + NOISE.sub("", OPENED_HEADER.sub("", process.stderr)), flush=True)
            return "failed"
        headers = {header for header in OPENED_HEADER.findall(process.stderr) if header.startswith(str(ROOT))}
        inputs = [source, *sorted(headers)]
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.write_text(json.dumps([inputs, self.digest(source, inputs)]))
        return "passed"


def main(build: str, *files: str) -> int:
    tidy = Tidy(Path(build))
    sources = [file for file in files if file.endswith((".c", ".cpp", ".cu"))]
    checked = [source for source in sources if tidy.can_check(source)]
    if left_out := len(sources) - len(checked):
        print(f"clang-tidy: {left_out} files need a back end that is off, and are not checked")
    if tidy.has_vulkan:  # its sources include their compiled shaders
        subprocess.run(
            ["ninja", "-C", build, "--quiet", "softly_shaders"], stdout=subprocess.DEVNULL, check=True
        )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(tidy.check, checked))
    print("clang-tidy:", ", ".join(f"{outcomes.count(o)} {o}" for o in ("passed", "unchanged", "failed")))
    return int("failed" in outcomes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
